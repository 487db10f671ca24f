BEGIN TRANSACTION;
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('8ee7e144-c1ea-4385-a87c-b325dfaf00bd','1',1798723284000,1798723284000,'onnxkiln');
CREATE TABLE blobs (name TEXT PRIMARY KEY, digest TEXT, size BIGINT NOT NULL, stamp TEXT);
INSERT INTO "blobs" VALUES('5acf1abc139d73ae522bba29f2a20707','833172f38eac120dd6477088186edcb728e2dfdde9a7bc430d3244f997231817',110,NULL);
INSERT INTO "blobs" VALUES('92f4b190faaa07c921551e7c9e1fb060','faf7dcc55e6c4a79fe3071507df4b1156b7e479c71334953b3ce0b691c7db3a1',807,NULL);
INSERT INTO "blobs" VALUES('78b4a3f6cb27bf2945236c16023f7788','686bf74fb8bd4580189308ade38ee32688fbfd970273f98aaffbaa2564c9d367',1071,NULL);
INSERT INTO "blobs" VALUES('75aa5b1fbbb601782a216a069a7f606a','affa879c2361aa135bccd40a6863f048b62349b4bab79564f5e06a2e4c2c0c04',484,NULL);
INSERT INTO "blobs" VALUES('158eca42f8d127166cdd2ff1a7e0857d','5edf8f00399f587143eb16e4182a6a4131e82874878c5e8d87779ad63515de81',110,NULL);
INSERT INTO "blobs" VALUES('1505f3aa2b159a6254c6af38dac55a8c','68141a127a7aaba0d809e10b3b6c67305f6c4685a9c28ff366df1872ffcc1801',842,NULL);
INSERT INTO "blobs" VALUES('f9a0cb8f7f9cd9c769590c32279dc8ff','d19c06b2c35caf0ca9d2b6aee16aae88531e53f9982178ebfafc3e3f31d35e3d',1088,NULL);
INSERT INTO "blobs" VALUES('1c6e0c24b3276b5e79c6d5070c83d8db','11253a4dc57817b80ec1c1866d61046bf3d8f6db5cf46e51a490ef0307dfb02e',484,NULL);
INSERT INTO "blobs" VALUES('4654ff27865dcd8a87872d8030b20711','7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc',110,'110 "210113-663ede6b5de77-6e"');
INSERT INTO "blobs" VALUES('946c3d6567bac0f4dcb3eb2188d2cb6b','8c0fd1db42318a3a5d5259bc458cab7571d90f3db7ce11ab0193312c1e51a667',905,'905 "210165-663ede6b73c0c-389"');
INSERT INTO "blobs" VALUES('1f9ff039984b6bb6a6f8c76260aac19c','ddb10aa3a9c756671b375bb08eef94d7e965e4f93d911ff39efa290018c6f32b',1086,'1086 "210155-663ede6b736e7-43e"');
INSERT INTO "blobs" VALUES('829818a2e26f530f4810a210d4304c7b','81c6887e3af9cf8b4f2aeebf6a85b42ad9338757cc6ec1fa7b3723f133e123e9',592,'592 "210144-663ede6b728a7-250"');
INSERT INTO "blobs" VALUES('d2ae11a9c8a2a6ba2513b127b2296fba','da0f11f80f22e594aa0bff8ad9b3e2994411c32ca00330ba9e9d8eaa8969e647',1258,'1258 "2100f4-663ede6b848e7-4ea"');
INSERT INTO "blobs" VALUES('8d2683c96f0c43e1190d7c1f78d279a0','9f92170c550ae9a54220c0af685555302416e2d581e38ad595f2d1a38f0c00e0',139,'139 "2100f6-663ede6b8a846-8b"');
INSERT INTO "blobs" VALUES('93b1d127ece76e34804b6d6bb54c1f97','3b13e11491d565f4f5eba7d58a9a326ac2280913de416d5c900aac5d49c602e2',1121,'1121 "210135-663ede6b968b7-461"');
INSERT INTO "blobs" VALUES('21e6e323760835dfbc57fd5ba59acb1d','d9510c8bcb10aafc38efe6fd993ab057626977ca1f547a636506d36941ad8db6',545,'545 "2100f5-663ede6b9497a-221"');
INSERT INTO "blobs" VALUES('9557233e0c16fe539d5b44f36cd18350','03f5e380c2af579cc16adc047a3a2a2d3d23821a69dee98f11dd3aea44b74510',882,'882 "2100f8-663ede6b9b311-372"');
INSERT INTO "blobs" VALUES('aee016e4d3f430f3c61a4ee0be413834','cca5a8931eaf4b3f6fef0f36f343b676e681186de6c2615b3fc983f55a07d693',610,'610 "2100f7-663ede6bac097-262"');
INSERT INTO "blobs" VALUES('cac2e58c7a95fdbcff1704bd0867f9d9','0f9b09f968d1152ca0912bcdfd0bf8d77922003fa988155ab2bc7e64232fbdd8',736,'736 "2101e4-663ede6bb81bc-2e0"');
INSERT INTO "blobs" VALUES('a50ab87708af19f12557ce7e3c52db75','c52974905d36630611ddb18e8980589614485c8f514c2079b8acd18d426a2b5d',2100,'2100 "210173-663ede6bb7a97-834"');
INSERT INTO "blobs" VALUES('8314e774e74ff312c269f67d233bcfd4','80aab5363ff4d5be5c15c79629ed049bf3eef9e621279879cad4a2c2c8047cf4',887,'887 "2101d4-663ede6bb7d69-377"');
INSERT INTO "blobs" VALUES('0d44e451b50ce76d04ed5f1872108011','3412f6d5228d414cc599cb4e6d48fc3eb2f20d408ec475c0b058e1901f365290',110,'110 "2100f9-663ede6bc0872-6e"');
INSERT INTO "blobs" VALUES('20ef4bb4cbd8e90d7e03b7102356d3e8','34b06851b5b501d6aa7249e84ef3b174e344dfce30c0de7d7cc779c6b6f2f104',5,'5 "2100fa-663ede6bc0944-5"');
INSERT INTO "blobs" VALUES('a6b660f7ccfa16cf7429f01162d195f8','653a03b5b81b83b3b34cf178b61af1e034100e5160a7637048a1196f5da112d3',905,'905 "2101ff-663ede6bd0b5d-389"');
INSERT INTO "blobs" VALUES('1ccffc94fb5bc76663916711e6642f6b','ec02368449ca170c55cf905842719fa5c093befda16928572785968712727508',1083,'1083 "2101a8-663ede6bd0676-43b"');
INSERT INTO "blobs" VALUES('8a608b04c82765f53283638e45a5269d','a89af69823150dd7ced5ffd076ffd9f46e40b7b94d0cec5c0aaf5ebdf5b7ce7e',592,'592 "21019a-663ede6bcf605-250"');
INSERT INTO "blobs" VALUES('7d12b48541238ead9d659ad871bab6b4','5720f0535cec943a0abe54279e40abb909f172db7e33f6067bfef1e3e26cf45e',963,'963 "210188-663ede6bd73a3-3c3"');
INSERT INTO "blobs" VALUES('579c77d2e18c5c31081a18dc907af95f','e03fc11711c8ee56db6c6f180e733009079ea2db29feec5a2f3f594fa5143b6f',110,'110 "210125-663ede6bdf835-6e"');
INSERT INTO "blobs" VALUES('24bcea98166d6d426651c4b95d8c44dd','fc3dcb71a9d5318f0b10c4b07701acd91e5aea5decc490736238ae32858d95b9',110,'110 "2100fb-663ede6be30fb-6e"');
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
INSERT INTO "formats" VALUES(2);
CREATE TABLE holds (
        blob TEXT NOT NULL REFERENCES blobs, holder TEXT NOT NULL, process TEXT);
INSERT INTO "holds" VALUES('5acf1abc139d73ae522bba29f2a20707','9e7ae2b47afcb6852b96c99a0ffb2a08',NULL);
INSERT INTO "holds" VALUES('92f4b190faaa07c921551e7c9e1fb060','9e7ae2b47afcb6852b96c99a0ffb2a08',NULL);
INSERT INTO "holds" VALUES('78b4a3f6cb27bf2945236c16023f7788','9e7ae2b47afcb6852b96c99a0ffb2a08',NULL);
INSERT INTO "holds" VALUES('75aa5b1fbbb601782a216a069a7f606a','9e7ae2b47afcb6852b96c99a0ffb2a08',NULL);
INSERT INTO "holds" VALUES('158eca42f8d127166cdd2ff1a7e0857d','30d1d8df6dacb1be7d679915b7e3592d',NULL);
INSERT INTO "holds" VALUES('1505f3aa2b159a6254c6af38dac55a8c','30d1d8df6dacb1be7d679915b7e3592d',NULL);
INSERT INTO "holds" VALUES('f9a0cb8f7f9cd9c769590c32279dc8ff','30d1d8df6dacb1be7d679915b7e3592d',NULL);
INSERT INTO "holds" VALUES('1c6e0c24b3276b5e79c6d5070c83d8db','30d1d8df6dacb1be7d679915b7e3592d',NULL);
INSERT INTO "holds" VALUES('4654ff27865dcd8a87872d8030b20711','67e36111c6ca9b877a4b2cc223b2d236',NULL);
INSERT INTO "holds" VALUES('946c3d6567bac0f4dcb3eb2188d2cb6b','67e36111c6ca9b877a4b2cc223b2d236',NULL);
INSERT INTO "holds" VALUES('1f9ff039984b6bb6a6f8c76260aac19c','67e36111c6ca9b877a4b2cc223b2d236',NULL);
INSERT INTO "holds" VALUES('829818a2e26f530f4810a210d4304c7b','67e36111c6ca9b877a4b2cc223b2d236',NULL);
INSERT INTO "holds" VALUES('4654ff27865dcd8a87872d8030b20711','e939d990a4f9b14211f75721140ff8f2',NULL);
INSERT INTO "holds" VALUES('d2ae11a9c8a2a6ba2513b127b2296fba','e939d990a4f9b14211f75721140ff8f2',NULL);
INSERT INTO "holds" VALUES('8d2683c96f0c43e1190d7c1f78d279a0','cc4ffa339c075ee11d68bedbccbf702a',NULL);
INSERT INTO "holds" VALUES('93b1d127ece76e34804b6d6bb54c1f97','cc4ffa339c075ee11d68bedbccbf702a',NULL);
INSERT INTO "holds" VALUES('21e6e323760835dfbc57fd5ba59acb1d','cc4ffa339c075ee11d68bedbccbf702a',NULL);
INSERT INTO "holds" VALUES('aee016e4d3f430f3c61a4ee0be413834','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('9557233e0c16fe539d5b44f36cd18350','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('cac2e58c7a95fdbcff1704bd0867f9d9','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('a50ab87708af19f12557ce7e3c52db75','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('8314e774e74ff312c269f67d233bcfd4','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('aee016e4d3f430f3c61a4ee0be413834','8c5bdc39e1de5a21a3a102624576c5fe',NULL);
INSERT INTO "holds" VALUES('0d44e451b50ce76d04ed5f1872108011','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('20ef4bb4cbd8e90d7e03b7102356d3e8','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('4654ff27865dcd8a87872d8030b20711','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('a6b660f7ccfa16cf7429f01162d195f8','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('1ccffc94fb5bc76663916711e6642f6b','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('8a608b04c82765f53283638e45a5269d','4d605b5781e81879088f70b61494e111',NULL);
INSERT INTO "holds" VALUES('7d12b48541238ead9d659ad871bab6b4','2c4825b085a3fdee527acc5e54f1457a',NULL);
INSERT INTO "holds" VALUES('579c77d2e18c5c31081a18dc907af95f','9580764021adf98801cf6c95725617f1',NULL);
INSERT INTO "holds" VALUES('24bcea98166d6d426651c4b95d8c44dd','ffffb211290aa4e82b922c095e5f8a9c',NULL);
CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, task TEXT NOT NULL REFERENCES tasks,
        parent TEXT REFERENCES jobs ON DELETE CASCADE, options TEXT NOT NULL,
        cached BOOLEAN NOT NULL, created DOUBLE PRECISION NOT NULL, cancelled DOUBLE PRECISION, shared BOOLEAN NOT NULL DEFAULT FALSE);
INSERT INTO "jobs" VALUES('18f6594c518e9967642bc519fe139539','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','9e7ae2b47afcb6852b96c99a0ffb2a08',NULL,'{"emit":"tensor","target":null,"shape":["x:*,3"],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.7987232855018053055e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594c64e46990a3aa5848228f8a21','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','30d1d8df6dacb1be7d679915b7e3592d',NULL,'{"emit":"tensor","target":null,"shape":["x:$BATCH,3"],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false}',0,1.79872328582618069654e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d3898820a4164cee51f8e4a09','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','67e36111c6ca9b877a4b2cc223b2d236',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328937802267072e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d3d9115b9dafe93d8bb1ffcfd','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','e939d990a4f9b14211f75721140ff8f2','18f6594d3898820a4164cee51f8e4a09','{"emit":"fused","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.7987232894613802433e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d41c87ea3f27f9539e0fadf3d','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','cc4ffa339c075ee11d68bedbccbf702a',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328953212332718e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d49ea8472f96921afb4091a02','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','8c5bdc39e1de5a21a3a102624576c5fe',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":true,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328966856598851e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d4f810d07d02b64a27542bf9a','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','4d605b5781e81879088f70b61494e111',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328976232028008e+09,NULL,1);
INSERT INTO "jobs" VALUES('18f6594d5474ffd6c46e88c4ee90ce78','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','2c4825b085a3fdee527acc5e54f1457a',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328984541368481e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d568190a86508c6d1487ed0d1','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','9580764021adf98801cf6c95725617f1',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328987978982923e+09,NULL,0);
INSERT INTO "jobs" VALUES('18f6594d573dfe5f679e2bb635f1f41c','49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1','ffffb211290aa4e82b922c095e5f8a9c',NULL,'{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false}',0,1.79872328989213728909e+09,1.79872328989933037753e+09,0);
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
INSERT INTO "processes" VALUES('ac0b90faf644bb22',1);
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
INSERT INTO "queues" VALUES('7FEBDF77A94CB5D08B343F2C9DABEFF4','compiles',NULL,1,NULL,NULL,1,0,1.0,1798723284000,1798723288496,'onnxkiln',NULL,NULL,NULL,NULL);
INSERT INTO "queues" VALUES('FB3C555132656AB6A4DA9F21B1BE69E9','checks',NULL,1,NULL,NULL,1,0,1.0,1798723284000,1798723288504,'onnxkiln',NULL,NULL,NULL,NULL);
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
        started DOUBLE PRECISION, finished DOUBLE PRECISION, sender TEXT, turn INTEGER NOT NULL DEFAULT 0);
INSERT INTO "tasks" VALUES('9e7ae2b47afcb6852b96c99a0ffb2a08','19ac16b6c9f140dcadf0e2eabdcfbd8173771335f94d3de573dbde8551ec1096','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"shape":["x:*,3"],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"star.onnxtxt","blob":{"name":"5acf1abc139d73ae522bba29f2a20707","digest":"833172f38eac120dd6477088186edcb728e2dfdde9a7bc430d3244f997231817","size":110}}],"previews":true,"compiler":"0.1.0+51b85f3fb7c459ab"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.004019206999942071,"inferred":0.007946661000005406,"tensor":0.0010677089999262535},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["*",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["*",3]}]},"reports":{}},"products":{"tensor":{"name":"92f4b190faaa07c921551e7c9e1fb060","digest":"faf7dcc55e6c4a79fe3071507df4b1156b7e479c71334953b3ce0b691c7db3a1","size":807},"graph":{"name":"78b4a3f6cb27bf2945236c16023f7788","digest":"686bf74fb8bd4580189308ade38ee32688fbfd970273f98aaffbaa2564c9d367","size":1071},"imported.elided":{"name":"75aa5b1fbbb601782a216a069a7f606a","digest":"affa879c2361aa135bccd40a6863f048b62349b4bab79564f5e06a2e4c2c0c04","size":484}}}',1.79872328577196884157e+09,1.79872328580841922759e+09,NULL,0);
INSERT INTO "tasks" VALUES('30d1d8df6dacb1be7d679915b7e3592d','15d47fc38201516ff4cdabe00863ed4c50bb88bbb79f7b771d31fb36139712f3','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"shape":["x:$BATCH,3"],"dim":[],"elide":false,"tag":null,"verify":false,"profile":false},"files":[{"role":"model","name":"dollar.onnxtxt","blob":{"name":"158eca42f8d127166cdd2ff1a7e0857d","digest":"5edf8f00399f587143eb16e4182a6a4131e82874878c5e8d87779ad63515de81","size":110}}],"previews":true,"compiler":"0.1.0+51b85f3fb7c459ab"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.003477341999996497,"inferred":0.01032923299999311,"tensor":0.0009945430000470878},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["$BATCH",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["$BATCH",3]}]},"reports":{}},"products":{"tensor":{"name":"1505f3aa2b159a6254c6af38dac55a8c","digest":"68141a127a7aaba0d809e10b3b6c67305f6c4685a9c28ff366df1872ffcc1801","size":842},"graph":{"name":"f9a0cb8f7f9cd9c769590c32279dc8ff","digest":"d19c06b2c35caf0ca9d2b6aee16aae88531e53f9982178ebfafc3e3f31d35e3d","size":1088},"imported.elided":{"name":"1c6e0c24b3276b5e79c6d5070c83d8db","digest":"11253a4dc57817b80ec1c1866d61046bf3d8f6db5cf46e51a490ef0307dfb02e","size":484}}}',1.79872328584334063524e+09,1.79872328588264918328e+09,NULL,0);
INSERT INTO "tasks" VALUES('67e36111c6ca9b877a4b2cc223b2d236','9c62a821d4a4355912efcfb160b2ed7dc8fb3cf549b74dc677cf06146207bcf6','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"succeeded.onnxtxt","blob":{"name":"4654ff27865dcd8a87872d8030b20711","digest":"7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc","size":110}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.005121110000004592,"inferred":0.0036296980000543044,"tensor":0.0010749839999562028},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["n",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["n",3]}]},"reports":{},"example":[{"dims":[1,3],"values":[]},{"dims":[3],"values":[]}],"lenders":[]},"products":{"tensor":{"name":"946c3d6567bac0f4dcb3eb2188d2cb6b","digest":"8c0fd1db42318a3a5d5259bc458cab7571d90f3db7ce11ab0193312c1e51a667","size":905},"graph":{"name":"1f9ff039984b6bb6a6f8c76260aac19c","digest":"ddb10aa3a9c756671b375bb08eef94d7e965e4f93d911ff39efa290018c6f32b","size":1086},"imported.elided":{"name":"829818a2e26f530f4810a210d4304c7b","digest":"81c6887e3af9cf8b4f2aeebf6a85b42ad9338757cc6ec1fa7b3723f133e123e9","size":592}}}',1.79872328939951467517e+09,1.79872328944197034834e+09,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('e939d990a4f9b14211f75721140ff8f2','de3193d4823e815f63807e575abe0add000e5494d3a081756bb59be5b718d98a','compiles','succeeded',NULL,'{"options":{"emit":"fused","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"succeeded.onnxtxt","blob":{"name":"4654ff27865dcd8a87872d8030b20711","digest":"7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc","size":110}}],"previews":false,"compiler":"0.2.0+0c36f0c6b54866a4"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.002784003999977358,"inferred":0.003170317000012801,"tensor":0.00037322799994399247,"fused":0.0029069239999444108},"reached":["imported","inferred","tensor","fused"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["n",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["n",3]}]},"reports":{},"example":null,"lenders":[]},"products":{"fused":{"name":"d2ae11a9c8a2a6ba2513b127b2296fba","digest":"da0f11f80f22e594aa0bff8ad9b3e2994411c32ca00330ba9e9d8eaa8969e647","size":1258}}}',1.79872328947785091405e+09,1.79872328951175165174e+09,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('cc4ffa339c075ee11d68bedbccbf702a','2a7e11fae741049a743f323eb10c7d4c5df76ab324b0228e6f3b1a6aa076ba09','checks','failed',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"failed.onnxtxt","blob":{"name":"8d2683c96f0c43e1190d7c1f78d279a0","digest":"9f92170c550ae9a54220c0af685555302416e2d581e38ad595f2d1a38f0c00e0","size":139}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}','{"findings":{"diagnostics":[{"severity":"error","code":"shape-mismatch","message":"Concat inputs differ on dimension 1, which is not the axis: 3 and 4","location":{"node":"join","op_type":"Concat","path":[],"file":"failed.onnxtxt","line":3,"column":3},"notes":[{"message":"operand types: f32[2, 3], f32[2, 4]","location":null,"trail":[]},{"message":"attributes: axis = 0","location":null,"trail":[]},{"message":"3 is dimension 1 of input ''x''","location":{"node":"x","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1},"trail":[{"node":"x","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1}]},{"message":"4 is dimension 1 of input ''y''","location":{"node":"y","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1},"trail":[{"node":"y","op_type":null,"path":[],"file":"failed.onnxtxt","line":2,"column":1}]}],"help":"this error goes away with `shape=x:2,4`","options":[["shape","x:2,4"]]}],"text":"error[shape-mismatch]: Concat inputs differ on dimension 1, which is not the axis: 3 and 4\n --> failed.onnxtxt:3:3\n  |\n3 |   [\"join\"] z = Concat <axis = 0> (x, y)\n  |   ^^^^^^^^ Concat ''join''\n  = note: operand types: f32[2, 3], f32[2, 4]\n  = note: attributes: axis = 0\nnote: 3 is dimension 1 of input ''x''\n --> failed.onnxtxt:2:1\n  |\n2 | bad (float[2, 3] x, float[2, 4] y) => (float[4, 3] z) {\n  | ^^^ ''x''\nnote: 4 is dimension 1 of input ''y''\n --> failed.onnxtxt:2:1\n  |\n2 | bad (float[2, 3] x, float[2, 4] y) => (float[4, 3] z) {\n  | ^^^ ''y''\n  = help: this error goes away with `shape=x:2,4`\n","timings":{"imported":0.0037777039999582485,"inferred":0.007857134000005317},"reached":["imported","inferred"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":[2,3]},{"name":"y","kind":"tensor","dtype":1,"dims":[2,4]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":[4,3]}]},"reports":{},"example":null,"lenders":[]},"products":{"graph":{"name":"93b1d127ece76e34804b6d6bb54c1f97","digest":"3b13e11491d565f4f5eba7d58a9a326ac2280913de416d5c900aac5d49c602e2","size":1121},"imported.elided":{"name":"21e6e323760835dfbc57fd5ba59acb1d","digest":"d9510c8bcb10aafc38efe6fd993ab057626977ca1f547a636506d36941ad8db6","size":545}}}',1798723289.54654,1.79872328958360123635e+09,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('8c5bdc39e1de5a21a3a102624576c5fe','13446ddfe4b9d5cf547ce65b24f8089a2324afd3fdf4f60cc438f4c9170531d6','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":true,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"edit.mlir","blob":{"name":"aee016e4d3f430f3c61a4ee0be413834","digest":"cca5a8931eaf4b3f6fef0f36f343b676e681186de6c2615b3fc983f55a07d693","size":610}},{"role":"original","name":"edited.onnx","blob":{"name":"9557233e0c16fe539d5b44f36cd18350","digest":"03f5e380c2af579cc16adc047a3a2a2d3d23821a69dee98f11dd3aea44b74510","size":882}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.007670453999935489,"inferred":0.004609471999970083,"tensor":0.0010217529999181352},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":[200]}],"outputs":[{"name":"y","kind":"tensor","dtype":1,"dims":[200]}]},"reports":{},"example":[{"dims":[200],"values":[]}],"lenders":[0]},"products":{"tensor.elided":{"name":"cac2e58c7a95fdbcff1704bd0867f9d9","digest":"0f9b09f968d1152ca0912bcdfd0bf8d77922003fa988155ab2bc7e64232fbdd8","size":736},"graph":{"name":"a50ab87708af19f12557ce7e3c52db75","digest":"c52974905d36630611ddb18e8980589614485c8f514c2079b8acd18d426a2b5d","size":2100},"onnx":{"name":"8314e774e74ff312c269f67d233bcfd4","digest":"80aab5363ff4d5be5c15c79629ed049bf3eef9e621279879cad4a2c2c8047cf4","size":887},"imported.elided":{"name":"aee016e4d3f430f3c61a4ee0be413834","digest":"cca5a8931eaf4b3f6fef0f36f343b676e681186de6c2615b3fc983f55a07d693","size":610}}}',1.79872328968166732788e+09,1.798723289723829031e+09,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('4d605b5781e81879088f70b61494e111','946da07456e3dfdac4efec099e212de05096aba609a4f5a16d5f4b4797e570d3','checks','succeeded',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"shared.onnxtxt","blob":{"name":"0d44e451b50ce76d04ed5f1872108011","digest":"3412f6d5228d414cc599cb4e6d48fc3eb2f20d408ec475c0b058e1901f365290","size":110}},{"role":"data","name":"salaries.csv","blob":{"name":"20ef4bb4cbd8e90d7e03b7102356d3e8","digest":"34b06851b5b501d6aa7249e84ef3b174e344dfce30c0de7d7cc779c6b6f2f104","size":5}},{"role":"original","name":"succeeded.onnxtxt","blob":{"name":"4654ff27865dcd8a87872d8030b20711","digest":"7284c423a4af337fef93f9a681ae231ba057b817053a358a7f162699e03cd7cc","size":110}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}','{"findings":{"diagnostics":[],"text":null,"timings":{"imported":0.005609434000007241,"inferred":0.00411535700004606,"tensor":0.0010146710000071835},"reached":["imported","inferred","tensor"],"signature":{"inputs":[{"name":"x","kind":"tensor","dtype":1,"dims":["n",3]},{"name":"y","kind":"tensor","dtype":1,"dims":[3]}],"outputs":[{"name":"z","kind":"tensor","dtype":1,"dims":["n",3]}]},"reports":{},"example":[{"dims":[1,3],"values":[]},{"dims":[3],"values":[]}],"lenders":[]},"products":{"tensor":{"name":"a6b660f7ccfa16cf7429f01162d195f8","digest":"653a03b5b81b83b3b34cf178b61af1e034100e5160a7637048a1196f5da112d3","size":905},"graph":{"name":"1ccffc94fb5bc76663916711e6642f6b","digest":"ec02368449ca170c55cf905842719fa5c093befda16928572785968712727508","size":1083},"imported.elided":{"name":"8a608b04c82765f53283638e45a5269d","digest":"a89af69823150dd7ced5ffd076ffd9f46e40b7b94d0cec5c0aaf5ebdf5b7ce7e","size":592}}}',1.79872328977930116648e+09,1798723289.82269,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('2c4825b085a3fdee527acc5e54f1457a','e433806b60c58abeea965c6238b852fc7584fbc38bd7de8f535154078c4ce820','checks','running',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"running.onnxtxt","blob":{"name":"7d12b48541238ead9d659ad871bab6b4","digest":"5720f0535cec943a0abe54279e40abb909f172db7e33f6067bfef1e3e26cf45e","size":963}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}',NULL,1.79872328985770654676e+09,NULL,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('9580764021adf98801cf6c95725617f1','747196162433ffc262f65e937de5832dba2317095666954f2e809a7af2991bfc','checks','queued',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"queued.onnxtxt","blob":{"name":"579c77d2e18c5c31081a18dc907af95f","digest":"e03fc11711c8ee56db6c6f180e733009079ea2db29feec5a2f3f594fa5143b6f","size":110}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}',NULL,NULL,NULL,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',1);
INSERT INTO "tasks" VALUES('ffffb211290aa4e82b922c095e5f8a9c',NULL,'checks','cancelled',NULL,'{"options":{"emit":"tensor","target":null,"platform":null,"precision":"f32","shape":[],"dim":[],"elide":false,"tag":null,"verify":false,"tolerance":null,"profile":false},"files":[{"role":"model","name":"cancelled.onnxtxt","blob":{"name":"24bcea98166d6d426651c4b95d8c44dd","digest":"fc3dcb71a9d5318f0b10c4b07701acd91e5aea5decc490736238ae32858d95b9","size":110}}],"previews":true,"compiler":"0.2.0+0c36f0c6b54866a4"}',NULL,NULL,1.79872328989991307258e+09,'49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1',2);
CREATE TABLE totals (stored_bytes BIGINT NOT NULL);
INSERT INTO "totals" VALUES(19845);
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
INSERT INTO "workflow_input" VALUES('67e36111c6ca9b877a4b2cc223b2d236','{"namedArgs":{},"positionalArgs":["67e36111c6ca9b877a4b2cc223b2d236"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('e939d990a4f9b14211f75721140ff8f2','{"namedArgs":{},"positionalArgs":["e939d990a4f9b14211f75721140ff8f2"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('cc4ffa339c075ee11d68bedbccbf702a','{"namedArgs":{},"positionalArgs":["cc4ffa339c075ee11d68bedbccbf702a"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('54473c0dd55bfa17c85e28ea0210e697','{"namedArgs":{},"positionalArgs":["54473c0dd55bfa17c85e28ea0210e697"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('8c5bdc39e1de5a21a3a102624576c5fe','{"namedArgs":{},"positionalArgs":["8c5bdc39e1de5a21a3a102624576c5fe"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('4d605b5781e81879088f70b61494e111','{"namedArgs":{},"positionalArgs":["4d605b5781e81879088f70b61494e111"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('2c4825b085a3fdee527acc5e54f1457a','{"namedArgs":{},"positionalArgs":["2c4825b085a3fdee527acc5e54f1457a"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('9580764021adf98801cf6c95725617f1','{"namedArgs":{},"positionalArgs":["9580764021adf98801cf6c95725617f1"]}',1798723289000);
INSERT INTO "workflow_input" VALUES('ffffb211290aa4e82b922c095e5f8a9c','{"namedArgs":{},"positionalArgs":["ffffb211290aa4e82b922c095e5f8a9c"]}',1798723289000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('67e36111c6ca9b877a4b2cc223b2d236','null',NULL,1798723289000);
INSERT INTO "workflow_output" VALUES('e939d990a4f9b14211f75721140ff8f2','null',NULL,1798723289000);
INSERT INTO "workflow_output" VALUES('cc4ffa339c075ee11d68bedbccbf702a','null',NULL,1798723289000);
INSERT INTO "workflow_output" VALUES('54473c0dd55bfa17c85e28ea0210e697','null',NULL,1798723289000);
INSERT INTO "workflow_output" VALUES('8c5bdc39e1de5a21a3a102624576c5fe','null',NULL,1798723289000);
INSERT INTO "workflow_output" VALUES('4d605b5781e81879088f70b61494e111','null',NULL,1798723289000);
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
INSERT INTO "workflow_status" VALUES('67e36111c6ca9b877a4b2cc223b2d236','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','81ad4525-92e0-431e-9ad2-694b82356310',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('e939d990a4f9b14211f75721140ff8f2','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'compiles',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','a8a5b857-3c91-4018-844e-c62877be9ef6',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('cc4ffa339c075ee11d68bedbccbf702a','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','a545fa96-7309-4510-b0fe-aa22f74ee4d0',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('54473c0dd55bfa17c85e28ea0210e697','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','55d930ad-9a9f-4cbb-98da-8a422cbcab6e',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('8c5bdc39e1de5a21a3a102624576c5fe','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','6f48e455-d461-4a36-ac25-252bc7680b5a',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('4d605b5781e81879088f70b61494e111','SUCCESS','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798723289000,'null',NULL,NULL,0,'onnxkiln','3c4cb146-3687-4f20-9ddd-4024251da1b2',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('2c4825b085a3fdee527acc5e54f1457a','PENDING','compile',NULL,NULL,NULL,NULL,NULL,NULL,'ac0b90faf644bb22',1798723289000,1798723289000,'1',NULL,NULL,NULL,1,'checks',NULL,NULL,NULL,1798723289000,NULL,1,NULL,NULL,'1778b937-e78e-45eb-bedb-2ed107f671fe',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','d8fa4143-4617-44da-aabd-3d7a8542508d',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('9580764021adf98801cf6c95725617f1','ENQUEUED','compile',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798723289000,1798723289000,'1',NULL,NULL,NULL,0,'checks',NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','d725483c-3062-4c5f-b0a1-00d17e81ea6f',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('ffffb211290aa4e82b922c095e5f8a9c','ENQUEUED','compile',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798723289000,1798723289000,'1',NULL,NULL,NULL,0,'checks',NULL,NULL,NULL,NULL,NULL,2,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'onnxkiln','47befe21-c569-4965-a971-05232748e58b',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX tasks_by_status ON tasks (status, queue);
CREATE INDEX jobs_by_owner ON jobs (owner, id);
CREATE INDEX jobs_by_task ON jobs (task);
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
CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
CREATE INDEX jobs_by_age ON jobs (created) WHERE parent IS NULL;
CREATE INDEX holds_by_process ON holds (process, holder) WHERE process IS NOT NULL;
COMMIT;
