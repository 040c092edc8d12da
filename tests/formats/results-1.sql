BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'cclsweep.results','create_result_store','2026-12-25 07:28:18.127346+00:00');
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
INSERT INTO "results" VALUES(1,'imported','old','823c6ed519cc3a51','{"op": "all_gather", "mesh": "1x2", "num_devices": 2, "topology": "ring", "fabric": "1d", "num_links": "auto", "api": "public", "shape": [1, 1, 32, 64], "dim": -1, "layout": "tile", "dtype": "bfloat16", "buffer": "dram", "memory_layout": "interleaved"}','pass','','','emulator','host',6.53452599908632691949e-03,'{"timed_by": "host", "cold_ns": 6164, "samples_ns": [6164], "median_ns": 6164, "spread": null, "p95_ns": 6164, "bytes": 8192, "algbw_gb_s": 1.3290071382219337, "busbw_gb_s": 0.6645035691109669, "link_share": 0.026580142764438677}',1.79818369848973917961e+09,'ttnn.all_gather(tensor, dim=-1, memory_config=out_memory)','','d5d3f79a85b8',NULL);
INSERT INTO "results" VALUES(1,'imported','old','dd30d229ddcd8220','{"op": "all_reduce", "mesh": "1x2", "num_devices": 2, "topology": "ring", "fabric": "1d", "num_links": "auto", "api": "public", "shape": [32, 32], "layout": "tile", "dtype": "float32", "buffer": "dram", "memory_layout": "interleaved"}','mismatch','wrong data on device 0: the sum has zeros
first at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ
2 of 2 devices are wrong','mismatch: wrong data on device N: the sum has zeros','emulator','host',5.35755300006712786853e-03,NULL,1.79818369849983119958e+09,'ttnn.all_reduce(tensor, topology=ttnn.Topology.Ring, memory_config=out_memory)','repeats','8748ded0a455','[{"status": "mismatch", "message": "wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong", "traceback": "Traceback (most recent call last):\n  File \"cclsweep/runner/collective.py\", line 43, in run\n    _Trial(case, self._mesh, self._settings, seed_of(task.vector.id), renew, outcome).run()\n  File \"cclsweep/runner/collective.py\", line 85, in run\n    cold = self._checked(self._compile_call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"cclsweep/runner/collective.py\", line 125, in _checked\n    check(self._case, specs, self._inputs or [], read)\n  File \"cclsweep/ccl/checker.py\", line 30, in check\n    _check_data(case, inputs, read)\n  File \"cclsweep/ccl/checker.py\", line 54, in _check_data\n    raise Mismatch(f\"{problems[0]}\\n{len(problems)} of {case.mesh_size} devices are wrong\")\ncclsweep.ccl.checker.Mismatch: wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong\n", "log": "", "worker": "d5d3f79a85b8"}, {"status": "mismatch", "message": "wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong", "traceback": "Traceback (most recent call last):\n  File \"cclsweep/runner/collective.py\", line 43, in run\n    _Trial(case, self._mesh, self._settings, seed_of(task.vector.id), renew, outcome).run()\n  File \"cclsweep/runner/collective.py\", line 85, in run\n    cold = self._checked(self._compile_call)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"cclsweep/runner/collective.py\", line 125, in _checked\n    check(self._case, specs, self._inputs or [], read)\n  File \"cclsweep/ccl/checker.py\", line 30, in check\n    _check_data(case, inputs, read)\n  File \"cclsweep/ccl/checker.py\", line 54, in _check_data\n    raise Mismatch(f\"{problems[0]}\\n{len(problems)} of {case.mesh_size} devices are wrong\")\ncclsweep.ccl.checker.Mismatch: wrong data on device 0: the sum has zeros\nfirst at index [0, 0]: expected 569.0, got 0.0; 1,024 of 1,024 elements differ\n2 of 2 devices are wrong\n", "log": "", "worker": "8748ded0a455"}]');
CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, request TEXT, scope TEXT, plan_key TEXT, shard TEXT,
            parts TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT
        );
INSERT INTO "runs" VALUES(1,'a81a181a89754ee6a42afeeff1b21dfe','run','emulator','t3000','host',1798183698.14029,1.79818369888939166064e+09,'','{"modules": ["imported"], "suites": [], "skip_modules": [], "vectors": [], "where": null, "everything": false, "cover": null, "sample": null, "seed": 0, "shard": null, "budget_s": null, "failed": null, "replay": null, "include_quarantined": false, "tag": null, "samples": 0, "device_perf": false}','1bdf7c3c7eaac0a3','3b9da0f030ca6359',NULL,'{}','[{"module": "imported", "suite": "old", "source": "", "total": 2, "runnable": 2, "quarantined": 0, "reasons": {}, "selected": 2, "planned": 2}]','{"SWEEP_EMULATOR_FAULTS": "zeros if op=all_reduce"}','01e7b720ff566d53','{"python": "3.12.1", "cclsweep": "0.1.0", "ttnn": "0.81.1", "numpy": "1.26.4"}',NULL);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX results_by_status ON results (run, status);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
