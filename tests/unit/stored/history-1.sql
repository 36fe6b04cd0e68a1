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
        sustained_bytes INTEGER,  -- only where the class learned from the attempt
        would_be TEXT,  -- the cause of a kill that observe mode held back
        oom_kills INTEGER NOT NULL
    );
INSERT INTO "attempts" VALUES(1,'1','n\udcff',7,'ann','kind','finished',4.0,3.0,NULL,0,1,9,NULL,0);
CREATE TABLE details (
        number INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
        receipt TEXT NOT NULL,
        usage TEXT NOT NULL  -- [[second, KiB], ...]
    );
INSERT INTO "details" VALUES(1,'{"id":"1","name":"n\udcff","state":"waiting","uid":7,"user":"ann","class":"kind","command":["a"],"pool":"default","priority":0,"backfill":false,"submitted_at":0,"requested_bytes":0,"reserved_bytes":0,"peak_bytes":1,"tag":null,"observed":false,"would_be":null,"leak":null,"outcome":"finished","wait_status":null,"waited_s":1,"duration_s":3,"verdict":null,"oom_kills":0,"residue_bytes":0}','[[0.5,1024]]');
CREATE INDEX by_class ON attempts (
        uid, class, ended_at, user, reserved_bytes, peak_bytes, duration_s, sustained_bytes);
CREATE INDEX troubled ON attempts (ended_at, outcome, would_be, oom_kills, uid)
        WHERE outcome != 'finished' OR would_be IS NOT NULL OR oom_kills;
COMMIT;
PRAGMA user_version=1;
