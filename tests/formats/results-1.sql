BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'cclsweep.results','create_result_store','2026-12-25 06:40:37.527554+00:00');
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
INSERT INTO "results" VALUES(1,'imported','old','823c6ed519cc3a51','{"op": "all_gather", "mesh": "1x2", "num_devices": 2, "topology": "ring", "fabric": "1d", "num_links": "auto", "api": "public", "shape": [1, 1, 32, 64], "dim": -1, "layout": "tile", "dtype": "bfloat16", "buffer": "dram", "memory_layout": "interleaved"}','pass','','','emulator','host',1.13580499992167460732e-02,'{"timed_by": "host", "cold_ns": 6164, "samples_ns": [6164], "median_ns": 6164, "spread": null, "p95_ns": 6164, "bytes": 8192, "algbw_gb_s": 1.3290071382219337, "busbw_gb_s": 0.6645035691109669, "link_share": 0.026580142764438677}',1.79818083830778670316e+09,'ttnn.all_gather(tensor, dim=-1, memory_config=out_memory)','','a1ad8210d231',NULL);
INSERT INTO "results" VALUES(1,'imported','old','dd30d229ddcd8220','{"op": "all_reduce", "mesh": "1x2", "num_devices": 2, "topology": "ring", "fabric": "1d", "num_links": "auto", "api": "public", "shape": [32, 32], "layout": "tile", "dtype": "float32", "buffer": "dram", "memory_layout": "interleaved"}','mismatch','wrong data on device 0: the sum has zeros
first at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ
2 of 2 devices are wrong','mismatch: wrong data on device N: the sum has zeros','emulator','host',5.73059199996350798755e-03,NULL,1.7981808383229515553e+09,'ttnn.all_reduce(tensor, topology=ttnn.Topology.Ring, memory_config=out_memory)','repeats','3f16af6928cd','[{"status": "mismatch", "message": "wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong", "traceback": "Traceback (most recent call last):\n  File \"cclsweep/runner/collective.py\", line 42, in run\n    _Trial(case, self._mesh, self._settings, seed_of(task.vector.id), renew, outcome).run()\n  File \"cclsweep/runner/collective.py\", line 84, in run\n    cold = self._checked(self._compile_call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"cclsweep/runner/collective.py\", line 124, in _checked\n    check_data(self._case, self._inputs or [], lambda number, device: self._mesh.read(output, number, device))\n  File \"cclsweep/ccl/checker.py\", line 44, in check_data\n    raise Mismatch(f\"{problems[0]}\\n{len(problems)} of {case.mesh_size} devices are wrong\")\ncclsweep.ccl.checker.Mismatch: wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong\n", "log": "", "worker": "a1ad8210d231"}, {"status": "mismatch", "message": "wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong", "traceback": "Traceback (most recent call last):\n  File \"cclsweep/runner/collective.py\", line 42, in run\n    _Trial(case, self._mesh, self._settings, seed_of(task.vector.id), renew, outcome).run()\n  File \"cclsweep/runner/collective.py\", line 84, in run\n    cold = self._checked(self._compile_call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"cclsweep/runner/collective.py\", line 124, in _checked\n    check_data(self._case, self._inputs or [], lambda number, device: self._mesh.read(output, number, device))\n  File \"cclsweep/ccl/checker.py\", line 44, in check_data\n    raise Mismatch(f\"{problems[0]}\\n{len(problems)} of {case.mesh_size} devices are wrong\")\ncclsweep.ccl.checker.Mismatch: wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong\n", "log": "", "worker": "3f16af6928cd"}]');
CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, request TEXT, scope TEXT, plan_key TEXT, shard TEXT,
            parts TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT
        );
INSERT INTO "runs" VALUES(1,'73efd940ab7846c18493d94d47fc9650','run','emulator','t3000','host',1.79818083753838801387e+09,1.79818083955950570101e+09,'','{"modules": ["imported"], "suites": [], "skip_modules": [], "vectors": [], "where": null, "everything": false, "cover": null, "sample": null, "seed": 0, "shard": null, "budget_s": null, "failed": null, "replay": null, "include_quarantined": false, "tag": null, "samples": 0, "device_perf": false}','1bdf7c3c7eaac0a3','3b9da0f030ca6359',NULL,'{}','[{"module": "imported", "suite": "old", "total": 2, "runnable": 2, "quarantined": 0, "reasons": {}, "selected": 2, "planned": 2}]','{}','01e7b720ff566d53','{"python": "3.12.1", "cclsweep": "0.1.0", "ttnn": "0.81.1", "numpy": "1.26.4"}',NULL);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX results_by_status ON results (run, status);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
