//! CSV.

use crate::common::*;

const TABLE: [&str; 4] = ["--publisher", "erp", "--name", "items"];
const KEYED: [&str; 6] = ["--publisher", "erp", "--name", "items", "--key", "ID"];

#[test]
fn a_table_becomes_loads_whose_values_stay_text() {
    let hub = hub_that_keeps_all();
    let content = "id,price,note\n00123,1.50,\"a \"\"b\"\",\r\n{c}\"\n7,,\"\"\n8,1e3,12\" pipe \n";
    assert_eq!(publish(&hub, content, &KEYED).ok().stdout, "published 3 events\n");
    let records = [
        r#"{"id":"00123","note":"a \"b\",\r\n{c}","price":"1.50"}"#,
        r#"{"id":"7","note":"","price":null}"#,
        r#"{"id":"8","note":"12\" pipe ","price":"1e3"}"#,
    ];
    let start = r#"{"publisher":"erp","name":"items","operation":"load","key_fields":["id"],"after":"#;
    assert_eq!(take(&hub, 3), records.map(|record| format!("{start}{record}}}")));
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let hub = hub_that_keeps_all();
    for (content, skipped) in [
        ("id;name;price\n1;Å;1,5\n2;B;2,5", ""),
        ("\u{feff}id\tname\tprice\r\n1\tÅ\t1,5\r\n\r\n2\tB\t2,5\r\n", ""),
        ("id|name|price\r1|Å|1,5\r2|B|2,5\r", ""),
        ("id, name, price\n1, Å, \"1,5\"\n2, B, \"2,5\"\n", ""),
        ("id;name;price \n1;Å;1,5 \n2;B;2,5 \n", ""),
        ("sep=;\nid ;name ;price \n1;Å;1,5\n2;B;2,5\n", ""),
        (";id;name;price;\n;1;Å;1,5;\n;;;;\n;2;B;2,5;\n;;;;\n", ""),
        ("id;name;price\n\n1;Å;1,5\n2;B;2,5\n", ""),
        ("Items, March\nid;name;price\n1;Å;1,5\n2;B;2,5\n", "; skipped 1 title line"),
        ("Items;;\nBy;Ann;\n;;\nid;name;price\n1;Å;1,5\n2;B;2,5\n", "; skipped 2 title lines"),
        ("id;name;price\n1;Å;1,5\n\u{feff}id;name;price\n2;B;2,5\n", "; skipped 1 repeated header"),
    ] {
        for flags in [&TABLE[..], &KEYED] {
            let summary = publish(&hub, content, flags).ok().stdout;
            assert_eq!(summary, format!("published 2 events{skipped}\n"), "{content}");
        }
        for pair in take(&hub, 4).chunks(2) {
            assert_has(&pair[0], &[r#""after":{"id":"1","name":"Å","price":"1,5"}"#]);
            assert_has(&pair[1], &[r#""after":{"id":"2","name":"B","price":"2,5"}"#]);
        }
    }
}

#[tokio::test]
async fn a_table_that_could_be_misread_is_refused() {
    let hub = hub_that_keeps_all();
    publish(&hub, "id,name\n1,a\n", &[]).fails(1, &["for CSV, give --publisher and --name"]);
    publish(&hub, "id,name\n1,a\n", &["--format", "csv"]).fails(1, &["whose table it is"]);
    for (content, words) in [
        ("id,name\n1,\"open\n2,b\n", &["line 2", "never closed"][..]),
        ("id,name\n1,\"open\n2,\"b\"\n", &["line 2", "closing quote"]),
        ("id,price\n1,1,5\n2,2,5\n", &["line 2", "3 cells", "header on line 1 has 2"]),
        ("id,price\n\n1,1,5\n2,2\n", &["line 3", "3 cells"]),
        ("id,name,price\n1,a,2\n2,b\n", &["line 3", "2 cells"]),
        ("id,name,price\n1,a,2\nTotal,,2\n\n", &["line 3", "totals"]),
        ("id,name,name\n1,a,b\n", &["two columns named \"name\""]),
        ("id,,price\n1,a,2\n", &["line 2", "column 2", "no name"]),
    ] {
        publish(&hub, content, &TABLE).fails(1, words);
        publish(&hub, content, &KEYED).fails(1, words);
    }
    publish(&hub, "idd,name\n1,a\n", &KEYED).fails(1, &["key column \"ID\"", "did you mean \"idd\""]);
    publish(&hub, "id,sum\n1,5\n,5\n", &KEYED).fails(1, &["line 3", "\"id\" is empty"]);
    assert_eq!(hub.status("all").await.last_offset, 0);
    publish(&hub, "I D,name\nTotal,\n\"Total\",\n", &KEYED).ok();
}
