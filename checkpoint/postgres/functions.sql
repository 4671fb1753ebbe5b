-- Every write locks the thread's row and then tests the lease against the row's
-- newest version, so fencing holds at any isolation level. Plans are pinned to
-- index lookups, since a session keeps those it made when the tables were small.

-- append_next adds one record if the lease is good and the record is the next.
CREATE FUNCTION belay.append_next(_name text, _token text, _seq bigint, _mark bigint, _data bytea) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	_id bigint;
BEGIN
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	UPDATE belay.threads SET last = _seq, appended = _mark
	WHERE name = _name AND token = _token AND last = _seq - 1 AND last > 0 RETURNING id INTO _id;
	IF FOUND THEN
		INSERT INTO belay.records VALUES (_id, _seq, _data);
	END IF;
	RETURN FOUND;
END $$;

-- One write. Its bytes are the blobs from blob to blob + count - 1.
CREATE TYPE belay.change AS (
	place int, kind text, name text, token text, ttl bigint, "create" boolean, blob int, count int,
	seq bigint, mark bigint, base bigint, ack text[], park json, release boolean, version bigint,
	summary boolean, graph text, status text, labels jsonb, wake bigint
);

-- append makes the appends and releases of a batch, which has locked their threads.
-- No two of them are for one thread.
CREATE FUNCTION belay.append(changes json, blobs bytea[]) RETURNS TABLE (place int, result text) LANGUAGE plpgsql AS $$
DECLARE
	moment bigint := :clock;
BEGIN
	RETURN QUERY WITH judged AS MATERIALIZED (
		SELECT c.place, c.name, c.blob, c.count, c.seq, c.mark, c.base, c.ack, c.park, c.release,
			c.graph, c.status, c.labels, c.wake, t.id, t.labels AS old_labels, t.updated AS old_updated,
			c.summary AND t.last + c.count > 0 AS summary,
			c.release AND t.last + c.count = 0 AS remove,
			CASE
				WHEN t.released = c.mark THEN 'ok'
				WHEN t.token IS DISTINCT FROM c.token THEN 'lost'
				WHEN t.appended = c.mark THEN 'ok'
				WHEN t.last > 0 AND c.seq <> t.last + 1 THEN 'conflict'
			END AS verdict -- NULL if it is to be made
		FROM json_populate_recordset(NULL::belay.change, changes) c LEFT JOIN belay.threads t ON t.name = c.name
	), made AS NOT MATERIALIZED (
		SELECT * FROM judged WHERE verdict IS NULL
	), updated AS (
		UPDATE belay.threads t SET
			token = CASE WHEN c.release THEN NULL ELSE t.token END,
			appended = coalesce(c.mark, t.appended),
			released = coalesce(CASE WHEN c.release THEN c.mark END, t.released),
			first = coalesce(nullif(t.first, 0), c.seq, 0),
			base = greatest(coalesce(c.base, t.base), coalesce(nullif(t.first, 0), c.seq)),
			last = coalesce(c.seq + c.count - 1, t.last),
			graph = CASE WHEN c.summary THEN c.graph ELSE t.graph END,
			status = CASE WHEN c.summary THEN c.status ELSE t.status END,
			labels = CASE WHEN c.summary THEN c.labels ELSE t.labels END,
			wake = CASE WHEN c.summary THEN c.wake ELSE t.wake END,
			updated = CASE WHEN c.summary THEN moment ELSE t.updated END
		FROM made c WHERE t.name = c.name AND NOT c.remove
	), removed AS (
		DELETE FROM belay.threads t USING made c WHERE t.name = c.name AND c.remove
	), recorded AS (
		INSERT INTO belay.records SELECT id, seq + i, blobs[blob + i] FROM (SELECT id, seq, blob, generate_series(0, count - 1) i FROM made) r
	), unlabelled AS (
		DELETE FROM belay.labels l USING (
			SELECT key, value, old_updated, name FROM made, jsonb_each_text(old_labels) WHERE summary AND old_labels <> '{}' OFFSET 0
		) o WHERE (l.key, l.value, l.updated, l.name) = (o.key, o.value, o.old_updated, o.name)
	), labelled AS (
		INSERT INTO belay.labels SELECT key, value, moment, name FROM made, jsonb_each_text(labels) WHERE summary AND labels <> '{}'
	), acknowledged AS (
		DELETE FROM belay.mail m USING (SELECT name, unnest(ack) AS id FROM made) a WHERE m.thread = a.name AND m.id = a.id
	), parked AS (
		UPDATE belay.mail m SET wake = p.value::bigint
		FROM (SELECT name, key, value FROM made, json_each_text(park) WHERE park IS NOT NULL OFFSET 0) p WHERE m.thread = p.name AND m.id = p.key
	) SELECT j.place, coalesce(j.verdict, 'ok') FROM judged j;
END $$;

-- The functions below return 'ok', the name of a refusal, or a result in JSON.

CREATE FUNCTION belay.claim(c belay.change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	t belay.threads;
	moment bigint;
BEGIN
	LOOP
		SELECT * INTO t FROM belay.threads WHERE name = c.name FOR UPDATE;
		moment := :clock;
		EXIT WHEN FOUND;
		IF NOT c."create" THEN
			RETURN 'missing';
		END IF;
		INSERT INTO belay.threads (name, token, incarnation, expires, created, updated)
		VALUES (c.name, c.token, c.token, moment + c.ttl, moment, moment) ON CONFLICT DO NOTHING RETURNING * INTO t;
		IF FOUND THEN
			RETURN row_to_json(t);
		END IF;
	END LOOP;
	IF t.token <> c.token AND t.expires > moment THEN
		RETURN 'busy';
	END IF;
	UPDATE belay.threads SET token = c.token, expires = moment + c.ttl WHERE name = c.name;
	RETURN row_to_json(t);
END $$;

CREATE FUNCTION belay.change_thread(c belay.change, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	t belay.threads;
	label record;
BEGIN
	SELECT * INTO t FROM belay.threads WHERE name = c.name FOR UPDATE;
	IF c.kind = 'compact' THEN
		IF NOT FOUND OR t.incarnation <> c.token THEN
			RETURN 'missing';
		ELSIF coalesce(c.seq, 0) NOT BETWEEN greatest(t.first, 1) AND t.last THEN
			RETURN 'conflict';
		END IF;
		DELETE FROM belay.records WHERE thread = t.id AND seq < c.seq;
		UPDATE belay.records SET data = blobs[c.blob] WHERE thread = t.id AND seq = c.seq;
		UPDATE belay.threads SET first = c.seq, base = greatest(base, c.seq) WHERE name = c.name;
	ELSIF t.token IS DISTINCT FROM c.token THEN
		RETURN 'lost';
	ELSIF c.kind = 'renew' THEN
		UPDATE belay.threads SET expires = :clock + c.ttl WHERE name = c.name;
	ELSE -- A deletion.
		FOR label IN SELECT * FROM jsonb_each_text(t.labels) LOOP
			DELETE FROM belay.labels WHERE key = label.key AND value = label.value AND updated = t.updated AND name = t.name;
		END LOOP;
		DELETE FROM belay.records WHERE thread = t.id;
		DELETE FROM belay.threads WHERE name = c.name;
	END IF;
	RETURN 'ok';
END $$;

CREATE FUNCTION belay.change_item(c belay.change, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	_key bytea := convert_to(c.name, 'UTF8');
	moment bigint := :clock;
	stored bigint;
BEGIN
	SELECT version INTO stored FROM belay.items WHERE key = _key AND (expires IS NULL OR expires > moment) FOR UPDATE;
	IF c.version NOT IN (-1, coalesce(stored, 0)) THEN
		RETURN 'conflict';
	ELSIF c.kind = 'remove' THEN
		DELETE FROM belay.items WHERE key = _key AND version = stored;
		RETURN 'ok';
	END IF;
	-- An absent row cannot be locked, so the version is checked once more.
	INSERT INTO belay.items AS i (key, expires, value) VALUES (_key, moment + c.ttl, blobs[c.blob])
	ON CONFLICT (key) DO UPDATE SET version = DEFAULT, expires = excluded.expires, value = excluded.value
	WHERE c.version IN (-1, i.version) OR i.expires <= moment RETURNING version INTO stored;
	RETURN coalesce(stored::text, 'conflict');
END $$;

-- write applies a batch. Plain appends come as arrays and are made together:
-- those that succeed are listed by their place in the arrays, negated. Locks are
-- taken in order of name, so that batches do not deadlock. A claim's result is
-- followed by its thread's messages, which are the rows that have a body.
CREATE FUNCTION belay.write(
	locked text[], appends json, changes json, blobs bytea[], notice text,
	names text[], tokens text[], seqs bigint[], marks bigint[], bodies bytea[]
) RETURNS TABLE (place int, result text, body bytea) LANGUAGE plpgsql :pinned AS $$
DECLARE
	c belay.change;
	puts int := 0;
BEGIN
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	IF cardinality(locked) > 1 OR appends IS NOT NULL THEN
		PERFORM FROM belay.threads WHERE name = ANY (locked) ORDER BY name FOR UPDATE;
	END IF;
	IF cardinality(names) > 0 THEN
		RETURN QUERY WITH made AS (
			UPDATE belay.threads t SET last = a.seq, appended = a.mark
			FROM unnest(names, tokens, seqs, marks) WITH ORDINALITY a (name, token, seq, mark, i)
			WHERE t.name = a.name AND t.token = a.token AND t.last = a.seq - 1 AND t.last > 0
			RETURNING t.id, a.seq, a.i::int
		), inserted AS (
			INSERT INTO belay.records SELECT id, seq, bodies[i] FROM made
		) SELECT -i, 'ok', NULL::bytea FROM made;
	END IF;
	IF appends IS NOT NULL THEN
		RETURN QUERY SELECT *, NULL::bytea FROM belay.append(appends, blobs);
	END IF;
	FOR c IN SELECT * FROM json_populate_recordset(NULL::belay.change, changes) LOOP
		place := c.place;
		IF c.kind = 'claim' THEN
			result := belay.claim(c);
		ELSIF c.kind IN ('put', 'remove') THEN
			result := belay.change_item(c, blobs);
			puts := puts + 1;
		ELSE
			result := belay.change_thread(c, blobs);
		END IF;
		RETURN NEXT;
		IF c.kind = 'claim' AND result NOT IN ('missing', 'busy') THEN
			RETURN QUERY SELECT c.place, json_build_object(
				'id', id, 'graph', graph, 'owner', owner, 'opens', opens, 'wake', wake, 'seq', seq, 'posted', posted
			)::text, m.body FROM belay.mail m WHERE thread = c.name;
		END IF;
	END LOOP;
	IF notice <> '' THEN
		PERFORM pg_notify(':channel', notice);
	END IF;
	IF puts > 0 THEN
		DELETE FROM belay.items WHERE key = ANY (ARRAY(
			SELECT key FROM belay.items WHERE expires <= :now ORDER BY expires LIMIT 16 * puts FOR UPDATE SKIP LOCKED
		));
	END IF;
END $$;
