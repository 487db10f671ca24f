-- The database of a server of release 0.1.0 that was killed with work in hand. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('bbc41d04-ae34-4665-9984-bdc3d05d4434','1',1798205027000,1798205027000,'onnxkiln');
CREATE TABLE blobs (name TEXT PRIMARY KEY, digest TEXT, size BIGINT NOT NULL);
INSERT INTO "blobs" VALUES('04feb6fce8616ca9f3b0832246c88ddf','833172f38eac120dd6477088186edcb728e2dfdde9a7bc430d3244f997231817',110);
INSERT INTO "blobs" VALUES('54c09c555513bbb8483863275f07ddfe','5a877ab60af904876f9da39d854e76d69f48f0dda6e27e1ac87adae21e200b1a',797);
INSERT INTO "blobs" VALUES('c55ad723703a350615590037681043f4','84a1a77d679090012c1eb3492ecf7cdeaa92046e9e69856506828873a16813a0',1070);
INSERT INTO "blobs" VALUES('7810cbf6c0314a30696de1f8d6a3f76a','affa879c2361aa135bccd40a6863f048b62349b4bab79564f5e06a2e4c2c0c04',484);
INSERT INTO "blobs" VALUES('6c064f70cb2c1068b78a5c10cb8024dc','9f92170c550ae9a54220c0af685555302416e2d581e38ad595f2d1a38f0c00e0',139);
INSERT INTO "blobs" VALUES('ef1558d614fc327f5bf88766fdd21292','9fab7495019e17a18fe183f3ece372ec77386ad5a65c06c12963aea576bdc1e6',1105);
INSERT INTO "blobs" VALUES('899dde94adb1a397237da46079f28f02','7b52b41cf65ece7267753a7d3d41fb38c4cb37f7ddafc73223c0868a434f0bd9',438);
INSERT INTO "blobs" VALUES('ac75390c8ce1545a422e24c7c41b80b6','bde36cac444c940510e784e89c3f2f2090be1b3eb0afa77f9ec2e19a38a29443',363);
INSERT INTO "blobs" VALUES('67550c7573828211563b55af75c96cc2','7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc',110);
INSERT INTO "blobs" VALUES('12ad1b0985adbc0b9d22af5f9d3ce0f1','3412f6d5228d414cc599cb4e6d48fc3eb2f20d408ec475c0b058e1901f365290',110);
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE formats (version INTEGER PRIMARY KEY);
INSERT INTO "formats" VALUES(1);
CREATE TABLE holds (
        blob TEXT NOT NULL REFERENCES blobs, holder TEXT NOT NULL, process TEXT);
INSERT INTO "holds" VALUES('04feb6fce8616ca9f3b0832246c88ddf','a005390e1e4131ece5ea9ec98a5ba47d',NULL);
INSERT INTO "holds" VALUES('54c09c555513bbb8483863275f07ddfe','a005390e1e4131ece5ea9ec98a5ba47d',NULL);
INSERT INTO "holds" VALUES('c55ad723703a350615590037681043f4','a005390e1e4131ece5ea9ec98a5ba47d',NULL);
INSERT INTO "holds" VALUES('7810cbf6c0314a30696de1f8d6a3f76a','a005390e1e4131ece5ea9ec98a5ba47d',NULL);
INSERT INTO "holds" VALUES('6c064f70cb2c1068b78a5c10cb8024dc','aea670e8fe90e4affc0aa521d3f6177d',NULL);
INSERT INTO "holds" VALUES('ef1558d614fc327f5bf88766fdd21292','aea670e8fe90e4affc0aa521d3f6177d',NULL);
INSERT INTO "holds" VALUES('899dde94adb1a397237da46079f28f02','aea670e8fe90e4affc0aa521d3f6177d',NULL);
INSERT INTO "holds" VALUES('ac75390c8ce1545a422e24c7c41b80b6','538aa93b76f18af836706ebcc176c5c4',NULL);
INSERT INTO "holds" VALUES('67550c7573828211563b55af75c96cc2','de1ded2a70f14c690486975b622e755a',NULL);
INSERT INTO "holds" VALUES('12ad1b0985adbc0b9d22af5f9d3ce0f1','38bbdd54fd577e319c1a6b0db122aa90',NULL);
CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, task TEXT NOT NULL REFERENCES tasks,
        parent TEXT REFERENCES jobs ON DELETE CASCADE, options TEXT NOT NULL,
        cached BOOLEAN NOT NULL, created DOUBLE PRECISION NOT NULL, cancelled DOUBLE PRECISION);
INSERT INTO "jobs" VALUES('18f481f2d27fb75413392f37dbff5789','','a005390e1e4131ece5ea9ec98a5ba47d',NULL,'{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79820503114135861401e+09,NULL);
INSERT INTO "jobs" VALUES('18f481f2f26ec84c39b99dd6b934ae11','','aea670e8fe90e4affc0aa521d3f6177d',NULL,'{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79820503167710137363e+09,NULL);
INSERT INTO "jobs" VALUES('18f481f3f90559950c5f4c30bfed4927','','538aa93b76f18af836706ebcc176c5c4',NULL,'{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79820503608260107045e+09,NULL);
INSERT INTO "jobs" VALUES('18f481f406353167e95a883fcbaa7e3d','','de1ded2a70f14c690486975b622e755a',NULL,'{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79820503630384325981e+09,NULL);
INSERT INTO "jobs" VALUES('18f481f40a3ec29cf3096152f3cecc25','','38bbdd54fd577e319c1a6b0db122aa90',NULL,'{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79820503637157773973e+09,1.79820503642282080651e+09);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
CREATE TABLE processes (id TEXT PRIMARY KEY, heartbeats BIGINT NOT NULL);
INSERT INTO "processes" VALUES('990841accf70cb59',4);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
INSERT INTO "queues" VALUES('0D0716C1F613BDD4B6394EF8CB485795','compiles',NULL,1,NULL,NULL,1,0,1.0,1798205028000,1798205028075,'onnxkiln',NULL,NULL,NULL,NULL);
INSERT INTO "queues" VALUES('49764ECEC37B33282E33708CB1923A09','checks',NULL,1,NULL,NULL,1,0,1.0,1798205028000,1798205028241,'onnxkiln',NULL,NULL,NULL,NULL);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE tasks (
        id TEXT PRIMARY KEY, key TEXT UNIQUE, queue TEXT NOT NULL, status TEXT NOT NULL,
        stage TEXT, request TEXT NOT NULL, result TEXT,
        started DOUBLE PRECISION, finished DOUBLE PRECISION);
INSERT INTO "tasks" VALUES('a005390e1e4131ece5ea9ec98a5ba47d','89dca836d13997bf2dfb52f0c5e883c6ab1b43855f6527bb8e6eb8f5203fe918','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"succeeded.onnxtxt","blob":{"name":"04feb6fce8616ca9f3b0832246c88ddf","digest":"833172f38eac120dd6477088186edcb728e2dfdde9a7bc430d3244f997231817","size":110}}],"previews":true,"compiler":"0.1.0+b0194fc82cd9a50c"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.003449246000400308,"inferred":0.07899232399995526,"tensor":0.0010978509999404196},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["n",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["n",3]}]},"reports":{}},"products":{"tensor":{"name":"54c09c555513bbb8483863275f07ddfe","digest":"5a877ab60af904876f9da39d854e76d69f48f0dda6e27e1ac87adae21e200b1a","size":797},"graph":{"name":"c55ad723703a350615590037681043f4","digest":"84a1a77d679090012c1eb3492ecf7cdeaa92046e9e69856506828873a16813a0","size":1070},"imported.elided":{"name":"7810cbf6c0314a30696de1f8d6a3f76a","digest":"affa879c2361aa135bccd40a6863f048b62349b4bab79564f5e06a2e4c2c0c04","size":484}}}',1.79820503126856780055e+09,1.79820503150504851339e+09);
INSERT INTO "tasks" VALUES('aea670e8fe90e4affc0aa521d3f6177d','a1261bcd29a8688a87a4dbecddb0f3f8945ddbd5fcb2fb3f516cce6edab64f2e','checks','failed',NULL,'{"options":{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"failed.onnxtxt","blob":{"name":"6c064f70cb2c1068b78a5c10cb8024dc","digest":"9f92170c550ae9a54220c0af685555302416e2d581e38ad595f2d1a38f0c00e0","size":139}}],"previews":true,"compiler":"0.1.0+b0194fc82cd9a50c"}','{"findings":{"diagnostics":[{"severity":"error","code":"shape-mismatch","message":"Concat inputs differ on dimension 1, which is not the axis: 3 and 4","location":{"node":"join","op_type":"Concat","path":[],"file":"failed.onnxtxt","line":3,"column":3},"notes":[{"message":"operand types: f32[2, 3], f32[2, 4]","location":null,"trail":[]},{"message":"3 is dimension 1 of input ''x''","location":{"node":"x","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1},"trail":[{"node":"x","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1}]},{"message":"4 is dimension 1 of input ''y''","location":{"node":"y","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1},"trail":[{"node":"y","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1}]}],"help":"this error goes away with `shape=x:2,4`","options":[["shape","x:2,4"]]}],"text":"error[shape-mismatch]: Concat inputs differ on dimension 1, which is not the axis: 3 and 4\n --> failed.onnxtxt:3:3\n  |\n3 |   [\"join\"] z = Concat <axis = 0> (x, y)\n  |   ^ Concat ''join''\n  = note: operand types: f32[2, 3], f32[2, 4]\nnote: 3 is dimension 1 of input ''x''\n --> failed.onnxtxt:2:1\n  |\n2 | bad (float[2, 3] x, float[2, 4] y) => (float[4, 3] z) {\n  | ^^^ node ''x''\nnote: 4 is dimension 1 of input ''y''\n --> failed.onnxtxt:2:1\n  |\n2 | bad (float[2, 3] x, float[2, 4] y) => (float[4, 3] z) {\n  | ^^^ node ''y''\n  = help: this error goes away with `shape=x:2,4`\n","timings":{"imported":0.020519603000138886,"inferred":0.052493188999960694},"reached":["imported","inferred"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":[2,3]},{"name":"y","kind":"tensor","dtype":1,"dims":[2,4]}],"outputs":[{"name":"z","kind":"tensor","dtype":0}]},"reports":{}},"products":{"graph":{"name":"ef1558d614fc327f5bf88766fdd21292","digest":"9fab7495019e17a18fe183f3ece372ec77386ad5a65c06c12963aea576bdc1e6","size":1105},"imported.elided":{"name":"899dde94adb1a397237da46079f28f02","digest":"7b52b41cf65ece7267753a7d3d41fb38c4cb37f7ddafc73223c0868a434f0bd9","size":438}}}',1.79820503177580881112e+09,1.7982050320081088543e+09);
INSERT INTO "tasks" VALUES('538aa93b76f18af836706ebcc176c5c4','e3b68fb16dd9db5c86c35169abf0c84cff56bb3ade403aceaafcecbd748c3586','checks','running',NULL,'{"options":{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"running.onnxtxt","blob":{"name":"ac75390c8ce1545a422e24c7c41b80b6","digest":"bde36cac444c940510e784e89c3f2f2090be1b3eb0afa77f9ec2e19a38a29443","size":363}}],"previews":true,"compiler":"0.1.0+b0194fc82cd9a50c"}',NULL,1.79820503619390749923e+09,NULL);
INSERT INTO "tasks" VALUES('de1ded2a70f14c690486975b622e755a','49217a3636d5b4d118c3256fc8074e995aa2852cc4f3613f9f5628be9906ca34','checks','queued',NULL,'{"options":{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"queued.onnxtxt","blob":{"name":"67550c7573828211563b55af75c96cc2","digest":"7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc","size":110}}],"previews":true,"compiler":"0.1.0+b0194fc82cd9a50c"}',NULL,NULL,NULL);
INSERT INTO "tasks" VALUES('38bbdd54fd577e319c1a6b0db122aa90',NULL,'checks','cancelled',NULL,'{"options":{"emit":"tensor","target":null,"shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"cancelled.onnxtxt","blob":{"name":"12ad1b0985adbc0b9d22af5f9d3ce0f1","digest":"3412f6d5228d414cc599cb4e6d48fc3eb2f20d408ec475c0b058e1901f365290","size":110}}],"previews":true,"compiler":"0.1.0+b0194fc82cd9a50c"}',NULL,NULL,1.79820503642364430425e+09);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('538aa93b76f18af836706ebcc176c5c4','{"namedArgs":{},"positionalArgs":["538aa93b76f18af836706ebcc176c5c4"]}',1798205036000);
INSERT INTO "workflow_input" VALUES('de1ded2a70f14c690486975b622e755a','{"namedArgs":{},"positionalArgs":["de1ded2a70f14c690486975b622e755a"]}',1798205036000);
INSERT INTO "workflow_input" VALUES('38bbdd54fd577e319c1a6b0db122aa90','{"namedArgs":{},"positionalArgs":["38bbdd54fd577e319c1a6b0db122aa90"]}',1798205036000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('538aa93b76f18af836706ebcc176c5c4','PENDING','compile',NULL,NULL,NULL,NULL,NULL,NULL,'990841accf70cb59',1798205036000,1798205036000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798205036000,NULL,0,NULL,NULL,'ae648c88-ad4b-4b78-8d3c-895886036a74',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','7ac5fa10-a9c9-4996-aeae-b3b9eccab2d6',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('de1ded2a70f14c690486975b622e755a','ENQUEUED','compile',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798205036000,1798205036000,'1',NULL,NULL,NULL,0,'checks',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','a5f1fc32-dce0-4dae-8ce2-2a7ce0994944',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('38bbdd54fd577e319c1a6b0db122aa90','ENQUEUED','compile',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798205036000,1798205036000,'1',NULL,NULL,NULL,0,'checks',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','b576977f-9246-4039-867b-8de2b10a85e2',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX tasks_by_status ON tasks (status, queue);
CREATE INDEX jobs_by_owner ON jobs (owner, id);
CREATE INDEX jobs_by_task ON jobs (task);
CREATE INDEX jobs_by_parent ON jobs (parent);
CREATE INDEX blobs_by_digest ON blobs (digest);
CREATE INDEX holds_by_blob ON holds (blob);
CREATE INDEX holds_by_holder ON holds (holder);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
COMMIT;
