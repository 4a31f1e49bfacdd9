//! Keeps the two publications in step with the tables.
//!
//! PostgreSQL fails an UPDATE or DELETE on a table without a replica identity if a publication asks for those. So one
//! publication has the inserts and truncates of all tables, and another the updates and deletes of those that allow it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use foldhash::HashMap;
use tokio_postgres::{Client, types::Type};

use super::{
    Capture, backfill,
    encode::event_name,
    fault::{Fault, Result},
    names::qualified,
    postgres::{connect, identifier},
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const LONGEST_LOOK: Duration = Duration::from_secs(120);

/// Logged tables and partitions outside the system's schemas. A virtual column spoils a full replica identity.
const TABLES: &str = "
    SELECT c.oid, n.nspname::text, c.relname::text, c.relkind = 'p',
        CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid END, i.indrelid IS NOT NULL,
        CASE c.relreplident WHEN 'd' THEN i.indrelid IS NOT NULL
            WHEN 'i' THEN EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident AND indisvalid)
            WHEN 'f' THEN NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')
            ELSE false END,
        EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary AND i.indisvalid AND i.indimmediate
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384 AND n.nspname <> 'information_schema'
    ORDER BY c.oid";

const MEMBERS: &str = "
    SELECT ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid),
        concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
            CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END),
        pubviaroot AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
    FROM pg_publication p WHERE pubname = $1";

const NOT_EMPTY: &str = "
    SELECT t FROM unnest($1) t WHERE pg_relation_size(t) > 0
        OR EXISTS (SELECT FROM pg_partition_tree(t) WHERE pg_relation_size(relid) > 0) ORDER BY t";

pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    is_partitioned: bool,
    root: Option<u32>,
    has_key: bool,
    has_identity: bool,
    is_of_extension: bool,
}

impl Table {
    fn sql(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    pub fn event_name(&self) -> String {
        event_name(&self.schema, &self.name)
    }
}

async fn all_tables(client: &Client) -> Result<Vec<Table>> {
    let table = |row: tokio_postgres::Row| Table {
        oid: row.get(0),
        schema: row.get(1),
        name: row.get(2),
        is_partitioned: row.get(3),
        root: row.get(4),
        has_key: row.get(5),
        has_identity: row.get(6),
        is_of_extension: row.get(7),
    };
    Ok(client.query_typed(TABLES, &[]).await?.into_iter().map(table).collect())
}

struct Publication {
    tables: BTreeSet<u32>,
    actions: String,
    has_our_options: bool,
}

async fn find(client: &Client, name: &str) -> Result<Option<Publication>> {
    let row = client.query_typed_opt(MEMBERS, &[(&name, Type::TEXT)]).await?;
    Ok(row.map(|row| Publication {
        tables: row.get::<_, Vec<u32>>(0).into_iter().collect(),
        actions: row.get(1),
        has_our_options: row.get(2),
    }))
}

pub async fn exists(client: &Client, name: &str) -> Result<bool> {
    Ok(find(client, name).await?.is_some())
}

/// The tables in a publication, by their oid.
pub async fn members(client: &Client, name: &str) -> Result<Vec<Table>> {
    let members = find(client, name).await?.map(|publication| publication.tables).unwrap_or_default();
    Ok(all_tables(client).await?.into_iter().filter(|table| members.contains(&table.oid)).collect())
}

/// One transaction.
#[derive(Default)]
struct Step {
    statements: Vec<String>,
    /// A table that has had changes which the stream lacks.
    loads: Option<(u32, String)>,
    is_new: bool,
    news: Vec<String>,
}

impl Step {
    async fn apply(&self, capture: &Capture, client: &Client) -> Result<()> {
        let statements = self.statements.join("; ");
        let work = async {
            client.batch_execute(&format!("BEGIN; SET LOCAL lock_timeout = '2s'; {statements}")).await?;
            if let Some((oid, table)) = &self.loads {
                // What an open transaction has written so far would be in neither the stream nor the loads.
                // The wait is shorter than `deadlock_timeout`, so that a deadlock never ends a user's transaction.
                client.batch_execute("SET LOCAL statement_timeout = '500ms'").await?;
                client.batch_execute(&format!("LOCK TABLE {table} IN SHARE MODE")).await?;
                let rows = client.query_typed(NOT_EMPTY, &[(&vec![*oid], Type::OID_ARRAY)]).await?;
                backfill::ask_for_tables(client, &capture.slot, rows.iter().map(|row| row.get(0)).collect()).await?;
            }
            Ok(client.batch_execute("COMMIT").await?)
        };
        let loads = self.loads.as_ref().map(|(_, table)| table);
        work.await.map_err(|fault: Fault| match fault.code.as_str() {
            "55P03" | "57014" => Fault::passing(format!("another session holds a lock that this needs: {statements}")),
            _ if fault.lacks_right() => fault.with_remedy(format!(
                "{} needs CREATE on the database and must own the tables, so pick others with --tables, \
                 or have their owner run: {statements};{}",
                identifier(&capture.address.user),
                loads
                    .map(|table| format!(" then send its rows with `changehub backfill --tables '{table}'`"))
                    .unwrap_or_default()
            )),
            _ => fault,
        })?;
        loads.into_iter().for_each(|table| capture.note(format!("now capturing {table}")));
        self.news.iter().for_each(|line| capture.note(line));
        Ok(())
    }
}

/// What it takes for the publications to match the tables.
pub struct Plan {
    /// The event names of the captured tables.
    pub captured: Vec<String>,
    /// The tables and partitions whose updates and deletes cannot be had, ready for SQL.
    without_identity: Vec<String>,
    steps: Vec<Step>,
    pub lacks_publication: bool,
}

impl Plan {
    pub async fn make(capture: &Capture, client: &Client, checks_names: bool) -> Result<Self> {
        let all = all_tables(client).await?;
        let roots = all.iter().filter(|table| table.root.is_none());
        if checks_names {
            let names = roots.clone().map(|table| (table.schema.as_str(), table.name.as_str()));
            capture.tables.check(names, "table").map_err(Fault::lasting)?;
        }
        let is_picked = |table: &&Table| match capture.tables.is_all() {
            true => !table.is_of_extension,
            false => capture.tables.has(&table.schema, &table.name),
        };
        let captured: Vec<_> = roots.filter(is_picked).collect();
        let mut leaves: HashMap<u32, Vec<&Table>> = HashMap::default();
        for leaf in all.iter().filter(|table| !table.is_partitioned) {
            leaves.entry(leaf.root.unwrap_or(leaf.oid)).or_default().push(leaf);
        }
        let (mut updatable, mut without_identity) = (Vec::new(), Vec::new());
        for &table in &captured {
            let leaves = leaves.remove(&table.oid).unwrap_or_default();
            let (able, unable): (Vec<_>, Vec<_>) = leaves.into_iter().partition(|leaf| leaf.has_identity);
            // Only a key on the table itself is sure to be on its future partitions.
            updatable.extend(if table.has_key && unable.is_empty() { vec![table] } else { able });
            without_identity.extend(unable.into_iter().map(Table::sql));
        }

        let version = client.query_typed_one("SELECT current_setting('server_version_num')::int", &[]).await?;
        let generated = if version.get::<_, i32>(0) >= 180_000 { ", publish_generated_columns = stored" } else { "" };
        // By the root table's oid, after those for the publications themselves.
        let (mut steps, mut lacks_publication) = (BTreeMap::<u32, Step>::new(), false);
        let publications = [
            (capture.slot.inserts(), "insert, truncate", &captured),
            (capture.slot.updates(), "update, delete", &updatable),
        ];
        for (index, (name, actions, wanted)) in publications.into_iter().enumerate() {
            let options = format!("(publish = '{actions}', publish_via_partition_root = true{generated})");
            let found = find(client, &name).await?;
            let statements = &mut steps.entry(0).or_default().statements;
            match &found {
                None => statements.push(format!("CREATE PUBLICATION {name} WITH {options}")),
                Some(found) if found.actions == actions && found.has_our_options => {}
                Some(_) => statements.push(format!("ALTER PUBLICATION {name} SET {options}")),
            }
            lacks_publication |= found.is_none();
            let (has, wants) = (found.map(|found| found.tables).unwrap_or_default(), oids(wanted));
            for table in all.iter().filter(|table| has.contains(&table.oid) != wants.contains(&table.oid)) {
                let root = table.root.unwrap_or(table.oid);
                let (step, sql, joins) = (steps.entry(root).or_default(), table.sql(), wants.contains(&table.oid));
                let verb = if joins { "ADD" } else { "DROP" };
                step.statements.push(format!("ALTER PUBLICATION {name} {verb} TABLE ONLY {sql}"));
                match (joins, index == 0) {
                    (false, true) => {
                        step.news.push(format!("warning: {sql} is not picked any more, so it is not captured"))
                    }
                    (false, false) => {}
                    (true, true) => (step.loads, step.is_new) = (Some((table.oid, sql)), true),
                    (true, false) if step.is_new => {}
                    (true, false) if table.has_key && table.root.is_none() => step.loads = Some((table.oid, sql)),
                    // Loads would double the rows of a table without a key, and cannot be had for one partition.
                    (true, false) => {
                        step.news.push(format!("warning: updates and deletes of {sql} are captured only from now on"))
                    }
                }
            }
        }
        let captured = captured.into_iter().map(Table::event_name).collect();
        let steps = steps.into_values().filter(|step| !step.statements.is_empty()).collect();
        Ok(Self { captured, without_identity, steps, lacks_publication })
    }

    /// Before there is a slot: all or nothing.
    pub async fn apply_at_once(&self, capture: &Capture) -> Result<()> {
        let statements: Vec<_> = self.steps.iter().flat_map(|step| &step.statements).cloned().collect();
        let all = Step { statements, ..Step::default() };
        if all.statements.is_empty() { Ok(()) } else { all.apply(capture, &connect(&capture.address).await?).await }
    }

    /// Once there is one: table by table, so that none holds up another. Returns how many could not join.
    pub async fn apply_each(&self, capture: &Capture) -> Result<usize> {
        if self.steps.is_empty() {
            return Ok(0);
        }
        let (client, mut left_out) = (connect(&capture.address).await?, 0);
        for step in &self.steps {
            if let Err(fault) = step.apply(capture, &client).await {
                client.batch_execute("ROLLBACK").await?;
                let what =
                    if step.is_new { "a table is not captured yet" } else { "cannot follow a table's change yet" };
                capture.warn_once(format!("{what}: {fault}"));
                left_out += usize::from(step.is_new);
            }
        }
        Ok(left_out)
    }

    pub fn warn(&self, capture: &Capture) {
        for table in &self.without_identity {
            capture.warn_once(format!(
                "{table} has no replica identity, so only its inserts and truncates are captured; \
                 give it a primary key, or run: ALTER TABLE {table} REPLICA IDENTITY FULL"
            ));
        }
    }
}

fn oids(tables: &[&Table]) -> BTreeSet<u32> {
    tables.iter().map(|table| table.oid).collect()
}

/// Follows the tables as they are made, dropped, and given or denied a key. It ends only with a fault.
pub async fn follow(capture: &Capture, client: &Client) -> Result<()> {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let plan = tokio::time::timeout(LONGEST_LOOK, Plan::make(capture, client, false)).await;
        let plan = plan.map_err(|_| Fault::passing("PostgreSQL has stopped answering"))??;
        if plan.lacks_publication {
            return Err(Fault::passing("a publication of this capture was dropped"));
        }
        plan.warn(capture);
        if let Err(fault) = plan.apply_each(capture).await {
            capture.warn_once(format!("cannot follow a change of the tables yet: {fault}"));
        }
    }
}
