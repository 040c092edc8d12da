PRAGMA application_id = 1128483958;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'cclsweep.vectors','create_vector_store','2026-12-25 11:16:14.471182+00:00');
CREATE TABLE axis_values (
            suite INTEGER, axis INTEGER, code INTEGER, value TEXT, readable, PRIMARY KEY (suite, axis, code)
        ) WITHOUT ROWID;
INSERT INTO "axis_values" VALUES(1,0,0,'"all_gather"','all_gather');
INSERT INTO "axis_values" VALUES(1,1,0,'"1x2"','1x2');
INSERT INTO "axis_values" VALUES(1,2,0,'{"tuple":[32,32]}','32,32');
INSERT INTO "axis_values" VALUES(1,2,1,'{"tuple":[32,64]}','32,64');
INSERT INTO "axis_values" VALUES(1,3,0,'"bfloat16"','bfloat16');
INSERT INTO "axis_values" VALUES(1,3,1,'"float32"','float32');
INSERT INTO "axis_values" VALUES(1,3,2,'"int32"','int32');
INSERT INTO "axis_values" VALUES(2,0,0,'"all_gather"','all_gather');
INSERT INTO "axis_values" VALUES(2,1,0,'"1x2"','1x2');
INSERT INTO "axis_values" VALUES(2,2,0,'{"tuple":[32,96]}','32,96');
CREATE TABLE marks (
            suite INTEGER, code INTEGER, kind TEXT, reason TEXT, notes TEXT, vectors INTEGER, PRIMARY KEY (suite, code)
        ) WITHOUT ROWID;
INSERT INTO "marks" VALUES(1,0,'none','','[]',2);
INSERT INTO "marks" VALUES(1,1,'invalid','too wide','[["invalid", "too wide", "", ["hardware", "ttsim", "mock", "emulator"], true]]',1);
INSERT INTO "marks" VALUES(1,2,'quarantine','it hangs','[["quarantine", "it hangs", "", ["hardware", "ttsim", "mock", "emulator"], true]]',0);
INSERT INTO "marks" VALUES(1,3,'known_failure','float32 is cut','[["known_failure", "float32 is cut", "wrong data", ["hardware", "ttsim", "mock", "emulator"], false]]',0);
INSERT INTO "marks" VALUES(1,4,'quarantine','it hangs','[["quarantine", "it hangs", "", ["hardware", "ttsim", "mock", "emulator"], true], ["known_failure", "32-bit data is unpacked in a way that the simulator calls undefined", "UndefinedBehavior: tensix_unpacr", ["ttsim"], false]]',1);
INSERT INTO "marks" VALUES(1,5,'known_failure','float32 is cut','[["known_failure", "float32 is cut", "wrong data", ["hardware", "ttsim", "mock", "emulator"], false], ["known_failure", "32-bit data is unpacked in a way that the simulator calls undefined", "UndefinedBehavior: tensix_unpacr", ["ttsim"], false]]',2);
INSERT INTO "marks" VALUES(2,0,'none','','[]',1);
CREATE TABLE saved_cases (module TEXT, suite TEXT, cases TEXT, PRIMARY KEY (module, suite));
INSERT INTO "saved_cases" VALUES('imported','llama','[{"op": "all_gather", "mesh": "1x2", "shape": [32, 96]}]');
CREATE TABLE suites (
            number INTEGER PRIMARY KEY AUTOINCREMENT, module TEXT, name TEXT, machine TEXT, kind TEXT, path TEXT,
            fingerprint TEXT, timeout REAL, axes TEXT, dependent TEXT, helpers TEXT, warnings TEXT
        );
INSERT INTO "suites" VALUES(1,'mine','main','t3000','collective','/project/sweeps/mine.py','b527bebce0bccb15',NULL,'["op", "mesh", "shape", "dtype"]','[]','[]','[]');
INSERT INTO "suites" VALUES(2,'imported','llama','t3000','collective','','f8357e3a89d0f8bf',NULL,'["op", "mesh", "shape"]','[]','[]','[]');
CREATE TABLE "vectors_1" (
   "id" INTEGER,
   "mark" INTEGER,
   "a0" INTEGER,
   "a1" INTEGER,
   "a2" INTEGER,
   "a3" INTEGER
);
INSERT INTO "vectors_1" VALUES(878032443977975157,0,0,0,0,0);
INSERT INTO "vectors_1" VALUES(849257108336991598,0,0,0,1,0);
INSERT INTO "vectors_1" VALUES(242352241276474814,5,0,0,0,1);
INSERT INTO "vectors_1" VALUES(8718485141754619000,5,0,0,1,1);
INSERT INTO "vectors_1" VALUES(-7036754342561402630,4,0,0,0,2);
INSERT INTO "vectors_1" VALUES(1302603024814760712,1,0,0,1,2);
CREATE TABLE "vectors_2" (
   "id" INTEGER,
   "mark" INTEGER,
   "a0" INTEGER,
   "a1" INTEGER,
   "a2" INTEGER
);
INSERT INTO "vectors_2" VALUES(-713691779942244944,0,0,0,0);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE UNIQUE INDEX vectors_1_id ON vectors_1 (id);
CREATE VIEW "mine.main" AS SELECT printf('%016x', id) AS vector_id, m.kind AS mark, m.reason, (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 0 AND code = a0) AS "op", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 1 AND code = a1) AS "mesh", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 2 AND code = a2) AS "shape", (SELECT readable FROM axis_values WHERE suite = 1 AND axis = 3 AND code = a3) AS "dtype" FROM vectors_1 v JOIN marks m ON m.suite = 1 AND m.code = v.mark;
CREATE UNIQUE INDEX vectors_2_id ON vectors_2 (id);
CREATE VIEW "imported.llama" AS SELECT printf('%016x', id) AS vector_id, m.kind AS mark, m.reason, (SELECT readable FROM axis_values WHERE suite = 2 AND axis = 0 AND code = a0) AS "op", (SELECT readable FROM axis_values WHERE suite = 2 AND axis = 1 AND code = a1) AS "mesh", (SELECT readable FROM axis_values WHERE suite = 2 AND axis = 2 AND code = a2) AS "shape" FROM vectors_2 v JOIN marks m ON m.suite = 2 AND m.code = v.mark;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('suites',2);
COMMIT;
