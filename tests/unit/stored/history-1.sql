BEGIN TRANSACTION;
CREATE TABLE attempts (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        uid INTEGER NOT NULL,
        user TEXT NOT NULL,
        class TEXT NOT NULL,
        outcome TEXT NOT NULL,
        ended_at REAL NOT NULL,
        duration_s REAL NOT NULL,
        declared_bytes INTEGER,
        reserved_bytes INTEGER NOT NULL,
        peak_bytes INTEGER NOT NULL,
        sustained_bytes INTEGER  -- only where the class learned from the attempt
    );
INSERT INTO "attempts" VALUES(1,'1','n\udcff',7,'ann','kind','finished',4.0,3.0,NULL,0,1,9);
CREATE TABLE details (
        number INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
        receipt TEXT NOT NULL,
        usage TEXT NOT NULL  -- [[second, KiB], ...]
    );
INSERT INTO "details" VALUES(1,'{"id":"1","name":"n\udcff","state":"waiting","uid":7,"user":"ann","class":"kind","command":["a"],"pool":"default","priority":0,"backfill":false,"submitted_at":0,"requested_bytes":0,"reserved_bytes":0,"peak_bytes":1,"outcome":"finished","wait_status":null,"waited_s":1,"duration_s":3,"verdict":null}','[[0.5,1024]]');
COMMIT;
PRAGMA user_version=1;
