//! Which events a table's changes become.

use std::time::{Duration, SystemTime};

use crate::{shop::*, support::*};

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn each_change_has_its_rows_key_time_and_transaction() {
    let shop = Shop::with(
        "CREATE TABLE lines (n int, ord int, qty int, PRIMARY KEY (ord, n) INCLUDE (qty));
         CREATE TABLE items (id int PRIMARY KEY, note text); ALTER TABLE items REPLICA IDENTITY FULL;
         CREATE TABLE codes (id int PRIMARY KEY, code text NOT NULL UNIQUE);
         ALTER TABLE codes REPLICA IDENTITY USING INDEX codes_code_key",
    )
    .await;
    let (capture, began) = (shop.capture(&[]).await, SystemTime::now() - Duration::from_secs(1));
    let first =
        shop.db.sql("INSERT INTO lines VALUES (1, 7, 5); UPDATE lines SET qty = 6; SELECT txid_current()").await;
    shop.db.sql("BEGIN; INSERT INTO items VALUES (9, 'undone'); ROLLBACK").await;
    shop.db
        .sql(
            "UPDATE lines SET n = 2; DELETE FROM lines;
             INSERT INTO items VALUES (1, NULL); UPDATE items SET note = ''; DELETE FROM items;
             INSERT INTO codes VALUES (1, 'a'); DELETE FROM codes; TRUNCATE lines, items",
        )
        .await;
    let events = shop.events().await;
    assert_eq!(
        events.iter().map(show).collect::<Vec<_>>(),
        [
            "create lines[ord,n] {} {n=1 ord=7 qty=5}",
            "update lines[ord,n] {} {n=1 ord=7 qty=6}",
            "update lines[ord,n] {n=1 ord=7} {n=2 ord=7 qty=6}",
            "delete lines[ord,n] {n=2 ord=7} {}",
            "create items[id] {} {id=1 note=null}",
            "update items[id] {id=1 note=null} {id=1 note=}",
            "delete items[id] {id=1 note=} {}",
            "create codes[code] {} {code=a id=1}",
            "delete codes[code] {code=a} {}",
            "truncate lines[] {} {}",
            "truncate items[] {} {}",
        ]
    );
    let transactions: Vec<_> = events.iter().map(|event| &event.origin.as_ref().unwrap().transaction).collect();
    assert!(transactions[..2] == [&first[0]; 2] && transactions[2] != &first[0], "{transactions:?}");
    assert!((began..SystemTime::now()).contains(&SystemTime::try_from(events[0].time.unwrap()).unwrap()));
    let lsn = |index: usize| events[index].attributes["lsn"].parse::<u64>().unwrap();
    assert!(lsn(0) == lsn(1) && lsn(1) < lsn(2));
    assert_eq!(
        [&events[0].publisher, &events[0].attributes["db"], &events[0].attributes["schema"]],
        ["shop", "shop", "public"]
    );
    capture.signal("TERM");
    assert!(capture.wait().ok().stderr.contains("--drop"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn changes_keep_the_columns_that_they_were_made_with() {
    let shop = Shop::with("CREATE TABLE t (id int PRIMARY KEY, a text); ALTER TABLE t REPLICA IDENTITY FULL").await;
    // It reads them all afterwards, when the catalog has none of the old shapes.
    drop(shop.capture(&[]).await);
    for statements in [
        "INSERT INTO t VALUES (1, 'x')",
        "CREATE DOMAIN amount AS int; ALTER TABLE t ADD b amount DEFAULT 5; UPDATE t SET a = 'y'",
        "ALTER TABLE t RENAME id TO no; ALTER TABLE t RENAME a TO c; UPDATE t SET b = 6",
        "DROP DOMAIN amount CASCADE; ALTER TABLE t RENAME TO u; DELETE FROM u",
    ] {
        shop.db.sql(statements).await;
    }
    let _capture = shop.capture(&[]).await;
    let events = shop.events().await;
    assert_eq!(
        events.iter().map(show).collect::<Vec<_>>(),
        [
            "create t[id] {} {a=x id=1}",
            "update t[id] {a=x b=5 id=1} {a=y b=5 id=1}",
            "update t[no] {b=5 c=y no=1} {b=6 c=y no=1}",
            "delete u[no] {c=y no=1} {}",
        ]
    );
    assert_eq!(events[1].after["b"], int(5));
    shop.db.sql("INSERT INTO u VALUES (2, 'z'); ALTER TABLE u DROP c, ADD d int; INSERT INTO u VALUES (3, 4)").await;
    assert_eq!(shop.shown().await, ["create u[no] {} {c=z no=2}", "create u[no] {} {d=4 no=3}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn a_partitioned_table_is_one_table() {
    let shop = Shop::with(
        "CREATE TABLE sales (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
         CREATE TABLE low (note text, id int NOT NULL); ALTER TABLE sales ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
         ALTER TABLE sales REPLICA IDENTITY FULL;
         CREATE TABLE visits (day int, page text) PARTITION BY LIST (day);
         CREATE TABLE monday PARTITION OF visits FOR VALUES IN (1); ALTER TABLE monday REPLICA IDENTITY FULL",
    )
    .await;
    let _capture = shop.capture(&[]).await;
    shop.db
        .sql(
            "CREATE TABLE high PARTITION OF sales DEFAULT; INSERT INTO sales VALUES (1, 'a'); UPDATE sales SET id = 11;
             TRUNCATE sales; INSERT INTO visits VALUES (1, 'a'); UPDATE visits SET page = 'b';
             CREATE TABLE tuesday PARTITION OF visits FOR VALUES IN (2);
             INSERT INTO visits VALUES (2, 'c'); UPDATE visits SET page = 'd' WHERE day = 2",
        )
        .await;
    assert_eq!(
        shop.shown().await,
        [
            "create sales[id] {} {id=1 note=a}",
            // The partition logs only its key, so `note` is unknown and not null.
            "delete sales[id] {id=1} {}",
            "create sales[id] {} {id=11 note=a}",
            "truncate sales[] {} {}",
            "create visits[] {} {day=1 page=a}",
            "update visits[] {day=1 page=a} {day=1 page=b}",
            "create visits[] {} {day=2 page=c}",
        ]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn no_update_fails_for_want_of_a_key_and_new_tables_join() {
    let shop = Shop::with(
        "CREATE TABLE log (line text); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE blind (id int PRIMARY KEY); ALTER TABLE blind REPLICA IDENTITY NOTHING;
         CREATE TABLE sums (a int, b int GENERATED ALWAYS AS (a + 1) STORED); ALTER TABLE sums REPLICA IDENTITY FULL",
    )
    .await;
    let capture = shop.capture(&[]).await;
    until_said(&capture, r#"ALTER TABLE "public"."log" REPLICA IDENTITY FULL"#).await;
    shop.db.sql("UPDATE late SET id = 1; DELETE FROM blind; UPDATE sums SET a = 1").await;
    shop.db.sql("INSERT INTO log VALUES ('a'); UPDATE log SET line = 'b'").await;
    assert_eq!(shop.shown().await, ["create log[] {} {line=a}"]);

    shop.db
        .sql(
            "ALTER TABLE log REPLICA IDENTITY FULL; CREATE TABLE bare (a int); UPDATE bare SET a = 1;
             CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)",
        )
        .await;
    until_said(&capture, "the backfill is done").await;
    shop.db.sql("DELETE FROM log; UPDATE fresh SET id = 2; INSERT INTO bare VALUES (1); DELETE FROM bare").await;
    assert_eq!(
        shop.shown().await,
        [
            "load fresh[id] {} {id=1}",
            "delete log[] {line=b} {}",
            "update fresh[id] {id=1} {id=2}",
            "create bare[] {} {a=1}"
        ]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn a_table_that_cannot_join_holds_up_no_other() {
    let shop =
        Shop::with("CREATE TABLE busy (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u ()")
            .await;
    drop(shop.capture(&["--tables", "fence,t,u"]).await);
    let writer = shop.db.connect_to("shop").await;
    writer.batch_execute("BEGIN; INSERT INTO busy VALUES (1)").await.unwrap();
    shop.db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey").await;
    shop.until_slots_are_free().await;
    let mut capture = shop.spawn("capture", &["--tables", "fence,t,busy"]);
    assert!(capture.line().unwrap().starts_with("capturing 2 tables"));
    until_said(&capture, "a table is not captured yet").await;
    until_said(&capture, r#""u" is not picked any more"#).await;
    shop.db.sql("UPDATE t SET id = 1").await;
    writer.batch_execute("COMMIT").await.unwrap();
    until_said(&capture, "the backfill is done").await;
    assert_eq!(shop.shown().await, ["load busy[id] {} {id=1}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; see scripts/servers"]
async fn names_stay_text() {
    let table = r#""My.Schema"."a""; DROP TABLE fence; --'\""#;
    let shop = Shop::with(&format!(
        r#"CREATE SCHEMA "My.Schema"; CREATE TABLE {table} ("K""ey" text PRIMARY KEY, "a.b, c" int);
           INSERT INTO {table} SELECT n || '''\"', n FROM generate_series(1, 100) n;
           CREATE TABLE "Orders" (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)"#
    ))
    .await;
    shop.run("capture", &["--tables", "Orders"]).fails(1, &[r#"did you mean "public"."Orders"?"#]);
    shop.run("capture", &["--tables", "a.b.c"]).fails(2, &["double quotes"]);
    let capture = shop.capture(&["--tables", &format!("{table},fence"), "--backfill"]).await;
    until_said(&capture, "the backfill is done: 100 rows").await;
    shop.db.sql(&format!(r#"INSERT INTO other VALUES (1); DELETE FROM {table} WHERE "a.b, c" = 1"#)).await;
    let shown = shop.shown().await;
    assert_eq!(shown[100..], [r#"delete My.Schema.a"; DROP TABLE fence; --'\[K"ey] {K"ey=1'\"} {}"#]);
}
