-- From layout 1, where a thread's row held its inbox. The mail table has just been made.

INSERT INTO belay.mail (wake, posted, opens, founds, thread, id, graph, owner, body)
SELECT :now, :now, false, false, t.name, 'inbox-' || (t.posted - cardinality(t.inbox) + m.place),
	t.graph, coalesce(t.labels ->> 'owner', ''), decode(m.body, 'base64')
FROM belay.threads t, unnest(t.inbox) WITH ORDINALITY m (body, place) WHERE t.inbox <> '{}' ORDER BY t.name, m.place;

-- Without these, a process of release 1 that is still running can claim nothing.
DROP FUNCTION belay.write, belay.change_item, belay.change_thread, belay.append, belay.claim, belay.unindex_labels, belay.append_next;
DROP TYPE belay.change;
DROP INDEX belay.threads_by_wake;
ALTER TABLE belay.threads DROP COLUMN inbox, DROP COLUMN posted;
DELETE FROM belay.belay_version;

-- The new table gets the grants that the threads have, and their seal.
DO $$
DECLARE
	threads regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::belay.threads));
	mail regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::belay.mail));
	g record;
BEGIN
	FOR g IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = threads LOOP
		EXECUTE format('GRANT %s ON %s TO %s', g.privilege_type, mail, CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END);
	END LOOP;
	IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = threads AND tgname = 'sealed') THEN
		CREATE TRIGGER sealed BEFORE INSERT OR UPDATE OR DELETE ON belay.mail EXECUTE FUNCTION belay.refuse_write();
	END IF;
END $$;
