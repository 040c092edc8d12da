PRAGMA application_id = 1128483954;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'cclsweep.results','create_result_store','2026-12-25 11:16:25.616680+00:00');
CREATE TABLE plan (
            run INTEGER, phase INTEGER, last_run REAL, slice INTEGER, worker_group INTEGER, position INTEGER,
            module TEXT, suite TEXT, vector INTEGER, PRIMARY KEY (run, phase, last_run, slice, worker_group, position)
        ) WITHOUT ROWID;
CREATE TABLE pruned_turns (
            target TEXT, machine TEXT, module TEXT, vector_id TEXT, started REAL, status TEXT, duration_s REAL,
            PRIMARY KEY (target, machine, module, vector_id)
        ) WITHOUT ROWID
        ;
CREATE TABLE results (
            run INTEGER REFERENCES runs (id), module TEXT, suite TEXT, vector_id TEXT, params TEXT, status TEXT,
            message TEXT, signature TEXT, target TEXT, host TEXT, duration_s REAL, perf TEXT, started REAL,
            call TEXT, flag TEXT, worker TEXT, attempts TEXT, UNIQUE (run, vector_id, module, suite)
        );
INSERT INTO "results" VALUES(1,'mine','main','0c2f65db14934575','{"op": "all_gather", "mesh": "1x2", "num_devices": 2, "topology": "ring", "fabric": "1d", "num_links": "auto", "api": "public", "shape": [32, 32], "dim": -1, "layout": "tile", "dtype": "bfloat16", "buffer": "dram", "memory_layout": "interleaved"}','pass','','','emulator','host-a',3.55407179999929212499e-02,'{"timed_by": "host", "cold_ns": 6082, "samples_ns": [6082], "median_ns": 6082, "spread": null, "p95_ns": 6082, "bytes": 4096, "algbw_gb_s": 0.6734626767510687, "busbw_gb_s": 0.3367313383755344, "link_share": 0.013469253535021375}',1.79819738685156464575e+09,'ttnn.all_gather(tensor, dim=-1, memory_config=out_memory)','','891eea739c72',NULL);
CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, request TEXT, scope TEXT, plan_key TEXT, shard TEXT,
            parts TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT
        );
INSERT INTO "runs" VALUES(1,'2eff131181104895895f526b26565ba2','run','emulator','t3000','host-a',1.79819738564347958564e+09,1.7981973870210764408e+09,'','{"modules": ["mine"], "suites": [], "skip_modules": [], "vectors": [], "where": null, "everything": false, "cover": null, "sample": null, "seed": 0, "shard": [2, 2], "budget_s": null, "failed": null, "replay": null, "include_quarantined": false, "tag": "monday", "samples": 0, "device_perf": false}','4f50464f029e1865','26d480be8b782df3','[2, 2]','{}','[{"module": "mine", "suite": "main", "source": "2434c09c0fb3c721", "total": 6, "runnable": 4, "quarantined": 1, "reasons": {"too wide": 1}, "selected": 4, "planned": 1}]','{"SWEEP_EMULATOR_FAULTS": "zeros if shape=32,64"}','01e7b720ff566d53','{"python": "3.12.1", "cclsweep": "0.1.0", "ttnn": "0.81.1", "numpy": "1.26.4"}',NULL);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX results_by_status ON results (run, status);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
