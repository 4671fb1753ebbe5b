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
