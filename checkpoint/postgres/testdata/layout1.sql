-- The layout that release 1 makes.
CREATE SCHEMA belay;
-- Times are microseconds since 1970.

CREATE TABLE belay.belay_version (version int NOT NULL);

-- A plain append changes no indexed column, and finds room on the same page.
CREATE TABLE belay.threads (
	id          bigint GENERATED ALWAYS AS IDENTITY,
	name        text COLLATE "C" PRIMARY KEY,
	token       text,                      -- NULL once released
	expires     bigint NOT NULL,
	appended    bigint,                    -- the mark of the last append
	released    bigint,                    -- the mark of the last append that released
	incarnation text NOT NULL,
	first       bigint NOT NULL DEFAULT 0,
	base        bigint NOT NULL DEFAULT 0,
	last        bigint NOT NULL DEFAULT 0,
	posted      bigint NOT NULL DEFAULT 0, -- the id of the inbox's last message
	inbox       text[] NOT NULL DEFAULT '{}', -- in base64
	created     bigint NOT NULL,
	updated     bigint NOT NULL,
	wake        bigint,
	graph       text COLLATE "C" NOT NULL DEFAULT '',
	status      text COLLATE "C" NOT NULL DEFAULT '',
	labels      jsonb NOT NULL DEFAULT '{}'
) WITH (fillfactor = 80);
CREATE INDEX threads_by_update ON belay.threads (updated, name) WHERE first > 0;
CREATE INDEX threads_by_graph ON belay.threads (graph, updated, name) WHERE first > 0;
CREATE INDEX threads_by_status ON belay.threads (status, updated, name) WHERE first > 0;
CREATE INDEX threads_by_graph_status ON belay.threads (graph, status, updated, name) WHERE first > 0;
CREATE INDEX threads_by_wake ON belay.threads (wake, name) WHERE wake IS NOT NULL;
CREATE INDEX threads_with_mail ON belay.threads (updated, name) WHERE inbox <> '{}';

CREATE TABLE belay.records (
	thread bigint,
	seq    bigint,
	data   bytea NOT NULL,
	PRIMARY KEY (thread, seq)
);

CREATE TABLE belay.labels (
	key     text COLLATE "C",
	value   text COLLATE "C",
	updated bigint,
	name    text COLLATE "C",
	PRIMARY KEY (key, value, updated, name)
);

CREATE TABLE belay.items (
	key     bytea PRIMARY KEY,
	version bigint GENERATED ALWAYS AS IDENTITY,
	expires bigint,
	value   bytea NOT NULL
);
CREATE INDEX items_by_expiry ON belay.items (expires) WHERE expires IS NOT NULL;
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
	seq bigint, mark bigint, base bigint, ack bigint, release boolean, body text, version bigint,
	summary boolean, graph text, status text, labels jsonb, wake bigint
);

CREATE FUNCTION belay.unindex_labels(t belay.threads) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	label record;
BEGIN
	FOR label IN SELECT * FROM jsonb_each_text(t.labels) LOOP
		DELETE FROM belay.labels WHERE key = label.key AND value = label.value AND updated = t.updated AND name = t.name;
	END LOOP;
END $$;

-- The functions below return 'ok', the name of a refusal, or a result in JSON.

CREATE FUNCTION belay.claim(c belay.change) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	t belay.threads;
	moment bigint;
BEGIN
	LOOP
		SELECT * INTO t FROM belay.threads WHERE name = c.name FOR UPDATE;
		moment := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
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

CREATE FUNCTION belay.append(t belay.threads, c belay.change, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	IF t.appended = c.mark THEN
		RETURN 'ok';
	ELSIF t.last <> 0 AND c.seq <> t.last + 1 THEN
		RETURN 'conflict';
	END IF;
	INSERT INTO belay.records SELECT t.id, c.seq + i, blobs[c.blob + i] FROM generate_series(0, c.count - 1) i;
	IF c.summary THEN
		IF t.labels <> '{}' THEN
			PERFORM belay.unindex_labels(t);
		END IF;
		t.graph := c.graph; t.status := c.status; t.labels := c.labels; t.wake := c.wake; t.updated := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
		IF t.labels <> '{}' THEN
			INSERT INTO belay.labels SELECT key, value, t.updated, t.name FROM jsonb_each_text(t.labels);
		END IF;
	END IF;
	IF c.ack > 0 THEN
		t.inbox := t.inbox[cardinality(t.inbox) - greatest(t.posted - c.ack, 0) + 1:];
	END IF;
	IF c.release THEN
		t.token := NULL; t.released := c.mark;
	END IF;
	t.first := coalesce(nullif(t.first, 0), c.seq);
	UPDATE belay.threads SET token = t.token, appended = c.mark, released = t.released, inbox = t.inbox,
		first = t.first, base = greatest(coalesce(c.base, t.base), t.first), last = c.seq + c.count - 1,
		graph = t.graph, status = t.status, labels = t.labels, wake = t.wake, updated = t.updated
	WHERE name = t.name;
	RETURN 'ok';
END $$;

CREATE FUNCTION belay.change_thread(c belay.change, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	t belay.threads;
BEGIN
	SELECT * INTO t FROM belay.threads WHERE name = c.name FOR UPDATE;
	IF c.kind = 'post' THEN
		IF NOT FOUND THEN
			RETURN 'missing';
		ELSIF cardinality(t.inbox) >= c.count THEN
			RETURN 'full';
		END IF;
		UPDATE belay.threads SET posted = posted + 1, inbox = array_append(inbox, coalesce(c.body, '')) WHERE name = c.name;
	ELSIF c.kind = 'compact' THEN
		IF NOT FOUND OR t.incarnation <> c.token THEN
			RETURN 'missing';
		ELSIF coalesce(c.seq, 0) NOT BETWEEN greatest(t.first, 1) AND t.last THEN
			RETURN 'conflict';
		END IF;
		DELETE FROM belay.records WHERE thread = t.id AND seq < c.seq;
		UPDATE belay.records SET data = blobs[c.blob] WHERE thread = t.id AND seq = c.seq;
		UPDATE belay.threads SET first = c.seq, base = greatest(base, c.seq) WHERE name = c.name;
	ELSIF t.released = c.mark THEN
		NULL; -- A repeat of the append that released.
	ELSIF t.token IS DISTINCT FROM c.token THEN
		RETURN 'lost';
	ELSIF c.kind = 'append' THEN
		RETURN belay.append(t, c, blobs);
	ELSIF c.kind = 'renew' THEN
		UPDATE belay.threads SET expires = (date_part('epoch', clock_timestamp()) * 1e6)::bigint + c.ttl WHERE name = c.name;
	ELSIF c.kind = 'release' AND t.last > 0 THEN
		UPDATE belay.threads SET token = NULL WHERE name = c.name;
	ELSE -- A deletion, or the release of an empty thread.
		PERFORM belay.unindex_labels(t);
		DELETE FROM belay.records WHERE thread = t.id;
		DELETE FROM belay.threads WHERE name = c.name;
	END IF;
	RETURN 'ok';
END $$;

CREATE FUNCTION belay.change_item(c belay.change, blobs bytea[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	_key bytea := convert_to(c.name, 'UTF8');
	moment bigint := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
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
-- taken in order of name, so that batches do not deadlock.
CREATE FUNCTION belay.write(
	locked text[], changes json, blobs bytea[],
	names text[], tokens text[], seqs bigint[], marks bigint[], bodies bytea[]
) RETURNS TABLE (place int, result text) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
	c belay.change;
	puts int := 0;
BEGIN
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	IF cardinality(locked) > 1 THEN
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
		) SELECT -i, 'ok' FROM made;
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
	END LOOP;
	IF puts > 0 THEN
		DELETE FROM belay.items WHERE key = ANY (ARRAY(
			SELECT key FROM belay.items WHERE expires <= (date_part('epoch', statement_timestamp()) * 1e6)::bigint ORDER BY expires LIMIT 16 * puts FOR UPDATE SKIP LOCKED
		));
	END IF;
END $$;
INSERT INTO belay.belay_version VALUES (1);
