-- Every row is soon deleted, so the table is vacuumed early. Truncating it would lock out Post.
CREATE TABLE belay.mail (
	seq    bigint GENERATED ALWAYS AS IDENTITY,
	wake   bigint,
	posted bigint NOT NULL,
	opens  boolean NOT NULL,
	founds boolean NOT NULL, -- it gave the thread its graph and owner
	thread text COLLATE "C",
	id     text COLLATE "C",
	graph  text COLLATE "C" NOT NULL,
	owner  text COLLATE "C" NOT NULL,
	body   bytea NOT NULL,
	PRIMARY KEY (thread, id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- Of two posts that would found a thread at once, one waits for the other.
CREATE UNIQUE INDEX mail_that_founds ON belay.mail (thread) WHERE founds;

-- Every message has a wake. The condition keeps a lookup by thread that was planned
-- for an empty table from walking all of this index.
CREATE INDEX mail_by_graph_wake ON belay.mail (graph, wake, thread) WHERE wake IS NOT NULL;
CREATE INDEX threads_by_graph_wake ON belay.threads (graph, wake, name) WHERE wake IS NOT NULL;
