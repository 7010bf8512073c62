-- What a worker needs of the database, and no more. As the owner of the tables, run this after every `holdshort migrate`:
--
--     CREATE ROLE holdshort_worker LOGIN PASSWORD '...';      -- once
--     psql "$HOLDSHORT_DATABASE_URL" -f worker-grants.sql
--
-- A worker can then append to journals, but not change or delete an entry, and it cannot change users, tokens,
-- sign-ins, policies, schedules, alert rules, the targets of channels, or seals. It cannot read a password's hash.

BEGIN;
REVOKE ALL ON ALL TABLES IN SCHEMA public FROM holdshort_worker;

GRANT SELECT, INSERT ON runs_entry, approvals_decision TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE ON runs_run, runs_effect, runs_published, approvals_gate TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE ON runs_scope, runs_memoryversion, runs_memoryread TO holdshort_worker;
GRANT SELECT, INSERT ON runs_memoryvector, runs_embeddingmodel, runs_sentevent TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE (path) ON runs_storedfile TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE, DELETE ON runs_worker, runs_liveoutput TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE, DELETE ON runs_rateslot, runs_ratewait TO holdshort_worker;
GRANT SELECT ON django_migrations, runs_systemjournal, runs_pruned, approvals_policy TO holdshort_worker;

-- Every process sweeps: it fires schedules, ends maintenance windows, judges alert rules and delivers notifications.
GRANT SELECT, UPDATE (next_at, last_at, queued, missed_at, missed_why) ON approvals_schedule TO holdshort_worker;
GRANT SELECT, UPDATE (cancelled), DELETE ON runs_maintenancewindow TO holdshort_worker;
GRANT SELECT, UPDATE (unserved_since, quiet) ON approvals_alertrule TO holdshort_worker;
GRANT SELECT, UPDATE (courier, free_at, failures, error) ON approvals_channel TO holdshort_worker;
GRANT SELECT, INSERT, UPDATE, DELETE ON approvals_alert, approvals_delivery TO holdshort_worker;
GRANT SELECT, INSERT, DELETE ON approvals_slackmessage TO holdshort_worker;
-- A deadline counts the approvals so far, and those depend on their givers' roles and groups.
GRANT SELECT (id, name, role, groups, is_active) ON approvals_user TO holdshort_worker;
COMMIT;
