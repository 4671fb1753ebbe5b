-- post adds messages, no two of them to one thread. It locks no row of threads, and no
-- message but its own. A message that loses a race with another post gets no row in
-- the result, and must be sent again. Only a message that was already waiting has a body.
CREATE FUNCTION belay.post(
	threads text[], ids text[], graphs text[], owners text[], openers boolean[], capacities int[], wakes bigint[], bodies bytea[],
	notice text, shared boolean
) RETURNS TABLE (result text, thread text, id text, graph text, owner text, opens boolean, wake bigint, seq bigint, posted bigint, body bytea)
LANGUAGE plpgsql :pinned AS $$
#variable_conflict use_column
DECLARE
	moment bigint := :clock;
BEGIN
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	IF shared THEN -- A batch does not wait for a rival that is in some caller's long transaction.
		PERFORM set_config('lock_timeout', '50ms', true);
	END IF;
	RETURN QUERY WITH judged AS MATERIALIZED (
		SELECT p.thread, p.id, coalesce(known.graph, p.graph) AS graph, coalesce(known.owner, p.owner) AS owner,
			p.opens, p.opens AND known.graph IS NULL AS founds, coalesce(p.wake, moment) AS wake, p.body,
			CASE
				WHEN p.graph NOT IN ('', known.graph) OR p.owner NOT IN ('', known.owner) THEN 'conflict'
				WHEN box.repeated THEN 'waiting'
				WHEN box.size >= p.capacity THEN 'full'
			END AS verdict -- NULL if it is to be added
		FROM unnest(threads, ids, graphs, owners, openers, capacities, wakes, bodies) p (thread, id, graph, owner, opens, capacity, wake, body)
		CROSS JOIN LATERAL (
			SELECT count(*) AS size, bool_or(m.id = p.id) AS repeated, min(m.seq) FILTER (WHERE m.opens) AS opener
			FROM belay.mail m WHERE m.thread = p.thread
		) box
		LEFT JOIN LATERAL (
			SELECT t.graph, coalesce(t.labels ->> 'owner', '') AS owner FROM belay.threads t WHERE t.name = p.thread AND t.last > 0
			UNION ALL
			SELECT m.graph, m.owner FROM belay.mail m WHERE box.opener IS NOT NULL AND m.thread = p.thread AND m.seq = box.opener
			LIMIT 1
		) known ON true
	), added AS (
		INSERT INTO belay.mail (wake, posted, opens, founds, thread, id, graph, owner, body)
		SELECT wake, moment, opens, founds, thread, id, graph, owner, body FROM judged WHERE verdict IS NULL
		ON CONFLICT DO NOTHING RETURNING thread, id, graph, owner, opens, wake, seq, posted
	)
	SELECT 'added', *, NULL::bytea FROM added
	UNION ALL
	SELECT j.verdict, j.thread, j.id, j.graph, j.owner, false, 0, 0, 0, NULL FROM judged j WHERE j.verdict IN ('conflict', 'full')
	UNION ALL
	SELECT j.verdict, m.* FROM judged j, LATERAL (
		SELECT thread, id, graph, owner, opens, wake, seq, posted, body FROM belay.mail WHERE thread = j.thread AND id = j.id OFFSET 0
	) m WHERE j.verdict = 'waiting';
	PERFORM pg_notify(':channel', notice);
END $$;

-- due returns the oldest wakes that have come, of threads that no one holds and of their
-- messages, after a place in that order. The id is that of the message, if it is one.
CREATE FUNCTION belay.due(graphs text[], skip text[], moment bigint, after_wake bigint, after_name text, most bigint)
RETURNS TABLE (wake bigint, name text, id text, graph text, owner text) LANGUAGE plpgsql STABLE :pinned SET enable_sort = off AS $$
#variable_conflict use_column
BEGIN
	RETURN QUERY SELECT d.* FROM unnest(graphs) g (graph), LATERAL ((
		SELECT t.wake, t.name, NULL AS id, t.graph, coalesce(t.labels ->> 'owner', '') AS owner FROM belay.threads t
		WHERE t.graph = g.graph AND t.wake <= moment AND (t.wake, t.name) > (after_wake, after_name)
			AND (t.token IS NULL OR t.expires <= moment) AND coalesce(t.labels ->> 'owner', '') <> ALL (skip)
		ORDER BY t.wake, t.name LIMIT most
	) UNION ALL (
		SELECT m.wake, m.thread, m.id, m.graph, m.owner FROM belay.mail m
		WHERE m.graph = g.graph AND m.wake <= moment AND (m.wake, m.thread) > (after_wake, after_name) AND m.owner <> ALL (skip)
			AND NOT EXISTS (SELECT FROM belay.threads t WHERE t.name = m.thread AND t.token IS NOT NULL AND t.expires > moment OFFSET 0)
		ORDER BY m.wake, m.thread LIMIT most
	)) d ORDER BY d.wake, d.name LIMIT most;
END $$;

-- waking_graphs returns the graphs that have any wake, with one step in each index for each.
CREATE FUNCTION belay.waking_graphs() RETURNS text[] LANGUAGE sql STABLE :pinned AS $$
	WITH RECURSIVE found (graph) AS (
		SELECT '' COLLATE "C"
		UNION ALL
		SELECT least(
			(SELECT min(t.graph) FROM belay.threads t WHERE t.graph > f.graph AND t.wake IS NOT NULL),
			(SELECT min(m.graph) FROM belay.mail m WHERE m.graph > f.graph AND m.wake IS NOT NULL)
		) FROM found f WHERE f.graph IS NOT NULL
	) SELECT array_agg(graph) FROM found WHERE graph IS NOT NULL
$$;

-- take claims up to most due threads. It locks only what it means to claim, and passes
-- over what others have locked. The result has a row for each message and record of a
-- thread, or one if it has none. A record has no id. If the batch is short, a last row
-- with no name has in wake the time until the next wake.
CREATE FUNCTION belay.take(_token text, ttl bigint, graphs text[], skip text[], most bigint, never bigint) RETURNS TABLE (
	name text, incarnation text, graph text, status text, labels text, wake bigint, created bigint, updated bigint,
	first bigint, base bigint, last bigint, vacated boolean,
	id text, mail_graph text, owner text, opens boolean, mail_wake bigint, seq bigint, posted bigint, body bytea
) LANGUAGE plpgsql :pinned AS $$
#variable_conflict use_column
DECLARE
	moment bigint := :clock;
	after_wake bigint := -9223372036854775807;
	after_name text := '';
	wanted bigint;
	wakes bigint[];
	names text[];
	ids text[];
	locked text[];
	claimed text[];
	taken text[] := '{}';
	given_up text[] := '{}';
BEGIN
	-- This writes nothing, but fails in a sealed store and on a standby.
	DELETE FROM belay.threads WHERE false;
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	LOOP
		wanted := most - cardinality(taken);
		SELECT array_agg(d.wake), array_agg(d.name), array_agg(d.id) INTO wakes, names, ids
		FROM belay.due(graphs, skip, moment, after_wake, after_name, wanted) d;
		EXIT WHEN names IS NULL;
		after_wake := wakes[cardinality(names)];
		after_name := names[cardinality(names)];

		-- A lock also shows that the wake still stands. IS TRUE keeps the lookup off the index of wakes.
		locked := ARRAY(SELECT d.name FROM unnest(names, ids) d (name, id) WHERE CASE WHEN d.id IS NULL
			THEN EXISTS (SELECT FROM belay.threads t WHERE t.name = d.name AND (t.wake <= moment) IS TRUE FOR UPDATE SKIP LOCKED)
			ELSE EXISTS (SELECT FROM belay.mail m WHERE m.thread = d.name AND m.id = d.id AND (m.wake <= moment) IS TRUE FOR UPDATE SKIP LOCKED)
		END);
		WITH free AS (
			SELECT t.name, t.token IS NULL AS vacated FROM belay.threads t
			WHERE t.name = ANY (locked) AND (t.token IS NULL OR t.expires <= moment) FOR UPDATE SKIP LOCKED
		), leased AS (
			-- As a join that was planned for an empty table, this would walk all of it.
			UPDATE belay.threads t SET token = _token, expires = moment + ttl WHERE t.name = ANY (ARRAY(SELECT name FROM free))
			RETURNING t.name, t.name IN (SELECT name FROM free WHERE vacated) AS vacated
		), made AS (
			INSERT INTO belay.threads (name, token, incarnation, expires, created, updated)
			SELECT l.name, _token, _token, moment + ttl, moment, moment FROM unnest(locked) l (name)
			WHERE NOT EXISTS (SELECT FROM belay.threads t WHERE t.name = l.name OFFSET 0) ORDER BY l.name COLLATE "C"
			ON CONFLICT DO NOTHING RETURNING name, false
		) SELECT array_agg(c.name), given_up || array_agg(c.name) FILTER (WHERE c.vacated) INTO claimed, given_up
		FROM (TABLE leased UNION ALL TABLE made) c;

		-- They keep the order in which they came due. IS TRUE has the list hashed.
		taken := taken || ARRAY(
			SELECT l.name FROM unnest(locked) WITH ORDINALITY l (name, place) WHERE l.name IN (SELECT unnest(claimed)) IS TRUE
			GROUP BY l.name ORDER BY min(l.place)
		);
		EXIT WHEN cardinality(taken) = most OR cardinality(names) < wanted;
	END LOOP;

	RETURN QUERY SELECT t.name, t.incarnation, t.graph, t.status, t.labels::text, t.wake, t.created, t.updated,
		t.first, t.base, t.last, t.name = ANY (given_up), e.*
	FROM unnest(taken) n (name) CROSS JOIN LATERAL (SELECT * FROM belay.threads WHERE name = n.name OFFSET 0) t LEFT JOIN LATERAL (
		SELECT m.id, m.graph, m.owner, m.opens, m.wake, m.seq, m.posted, m.body FROM belay.mail m WHERE m.thread = t.name
		UNION ALL
		SELECT NULL, NULL, NULL, NULL, NULL, r.seq, NULL, r.data FROM belay.records r WHERE r.thread = t.id AND r.seq >= t.base
			AND CASE WHEN t.last > 0 AND t.last - t.base < 64 THEN
				(SELECT sum(octet_length(data)) FROM belay.records WHERE thread = t.id AND seq >= t.base) <= 262144
			END
	) e ON true;

	IF cardinality(taken) < most THEN
		SELECT min(least(
			(SELECT min(t.wake) FROM belay.threads t WHERE t.graph = g.graph AND t.wake > moment AND t.wake < never),
			(SELECT min(m.wake) FROM belay.mail m WHERE m.graph = g.graph AND m.wake > moment AND m.wake < never)
		)) - moment INTO take.wake FROM unnest(graphs) g (graph);
		RETURN NEXT;
	END IF;
END $$;
