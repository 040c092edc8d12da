BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'cclsweep.vectors','create_vector_store','2026-12-25 07:28:17.696909+00:00');
CREATE TABLE axis_values (
            suite INTEGER, axis INTEGER, code INTEGER, value TEXT, readable, PRIMARY KEY (suite, axis, code)
        ) WITHOUT ROWID;
INSERT INTO "axis_values" VALUES(1,0,0,'"all_gather"','all_gather');
INSERT INTO "axis_values" VALUES(1,0,1,'"all_reduce"','all_reduce');
INSERT INTO "axis_values" VALUES(1,1,0,'"1x2"','1x2');
INSERT INTO "axis_values" VALUES(1,2,0,'{"tuple":[1,1,32,64]}','1,1,32,64');
INSERT INTO "axis_values" VALUES(1,2,1,'{"tuple":[32,32]}','32,32');
INSERT INTO "axis_values" VALUES(1,3,0,'"bfloat16"','bfloat16');
INSERT INTO "axis_values" VALUES(1,3,1,'"float32"','float32');
CREATE TABLE marks (
            suite INTEGER, code INTEGER, kind TEXT, reason TEXT, notes TEXT, vectors INTEGER, PRIMARY KEY (suite, code)
        ) WITHOUT ROWID;
INSERT INTO "marks" VALUES(1,0,'none','','[]',1);
INSERT INTO "marks" VALUES(1,1,'known_failure','32-bit data is unpacked in a way that the simulator calls undefined','[["known_failure", "32-bit data is unpacked in a way that the simulator calls undefined", "UndefinedBehavior: tensix_unpacr", ["ttsim"], false]]',1);
CREATE TABLE saved_cases (module TEXT, suite TEXT, cases TEXT, PRIMARY KEY (module, suite));
INSERT INTO "saved_cases" VALUES('imported','old','[{"op": "all_gather", "mesh": "1x2", "shape": [1, 1, 32, 64], "dtype": "bfloat16"}, {"op": "all_reduce", "mesh": "1x2", "shape": [32, 32], "dtype": "float32"}]');
CREATE TABLE suites (
            number INTEGER PRIMARY KEY AUTOINCREMENT, module TEXT, name TEXT, machine TEXT, kind TEXT, path TEXT,
            fingerprint TEXT, timeout REAL, axes TEXT, dependent TEXT, helpers TEXT, warnings TEXT
        );
INSERT INTO "suites" VALUES(1,'imported','old','t3000','collective','','22e07c1bcfb1a458',NULL,'["op", "mesh", "shape", "dtype"]','[]','[]','[]');
CREATE TABLE "vectors_1" (
   "id" INTEGER,
   "mark" INTEGER,
   "a0" INTEGER,
   "a1" INTEGER,
   "a2" INTEGER,
   "a3" INTEGER
);
INSERT INTO "vectors_1" VALUES(-9062246488636376495,0,0,0,0,0);
INSERT INTO "vectors_1" VALUES(-2508273915188641248,1,1,0,1,1);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE UNIQUE INDEX vectors_1_id ON vectors_1 (id);
CREATE VIEW "imported.old" AS SELECT printf('%016x', id) AS vector_id, m.kind AS mark, m.reason, (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 0 AND code = a0) AS "op", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 1 AND code = a1) AS "mesh", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 2 AND code = a2) AS "shape", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 3 AND code = a3) AS "dtype" FROM vectors_1 v JOIN marks m ON m.suite = 1 AND m.code = v.mark;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('suites',1);
COMMIT;
