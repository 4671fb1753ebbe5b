-- Every row is soon deleted, so the table is vacuumed early. Truncating it would lock out Post.
CREATE TABLE belay.mail (
	seq    bigint GENERATED ALWAYS AS IDENTITY,
	wake   bigint NOT NULL,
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

CREATE INDEX mail_by_graph_wake ON belay.mail (graph, wake, thread);
CREATE INDEX threads_by_graph_wake ON belay.threads (graph, wake, name) WHERE wake IS NOT NULL;
