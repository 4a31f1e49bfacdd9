//! What the log does not say about a table: its key's order, and what its types are made of.

use foldhash::HashMap;
use tokio_postgres::{Client, types::Type as SqlType};

use super::{
    encode::{Layout, Source, Type},
    fault::Result,
    postgres::pgoutput::Relation,
};

/// The key is the replica identity's index if there is one, since a delete has no other columns.
const DESCRIBE: &str = "
    SELECT n.nspname::text, c.relname::text, c.relkind = 'p', i.indexrelid,
        ARRAY(SELECT k FROM unnest(i.indkey::int2[]) WITH ORDINALITY u(k, at) WHERE at <= i.indnkeyatts ORDER BY at),
        ARRAY(SELECT DISTINCT opcnamespace::regnamespace::text FROM pg_opclass WHERE oid = ANY (i.indclass)),
        a.numbers, a.names, a.types,
        NOT EXISTS (SELECT FROM pg_class p WHERE c.relkind = 'p' AND p.relispartition AND p.relkind = 'r'
            AND p.relreplident <> 'f' AND pg_partition_root(p.oid) = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN LATERAL (SELECT * FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
        AND (indisprimary OR indisreplident AND c.relreplident = 'i') ORDER BY indisprimary LIMIT 1) i ON true,
    LATERAL (SELECT array_agg(attnum ORDER BY attnum) numbers, array_agg(attname::text ORDER BY attnum) names,
            array_agg(atttypid ORDER BY attnum) types
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (attgenerated = ''
            OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000)) a
    WHERE c.oid = $1";

const TYPE: &str = "
    SELECT CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname::text ELSE '' END, t.typbasetype,
        e.oid, e.typdelim
    FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typinput = 'array_in'::regproc WHERE t.oid = $1";

/// A table as it is now.
pub struct Description {
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    /// Those that pgoutput sends, with their types.
    pub columns: Vec<(String, u32)>,
    /// Indexes of `columns`. Empty without a key, and `None` if pgoutput leaves out a part of it.
    pub key: Option<Vec<usize>>,
    pub key_index: u32,
    /// The schemas of the operators that order the key, ready for SQL.
    pub key_schemas: Vec<String>,
    /// A partition logs by its own replica identity, whatever the table's is.
    pub partitions_log_whole_rows: bool,
}

pub async fn describe(client: &Client, table: u32) -> Result<Option<Description>> {
    let Some(row) = client.query_typed_opt(DESCRIBE, &[(&table, SqlType::OID)]).await? else { return Ok(None) };
    let numbers = row.get::<_, Option<Vec<i16>>>(6).unwrap_or_default();
    let names = row.get::<_, Option<Vec<String>>>(7).unwrap_or_default();
    let types = row.get::<_, Option<Vec<u32>>>(8).unwrap_or_default();
    Ok(Some(Description {
        schema: row.get(0),
        name: row.get(1),
        is_partitioned: row.get(2),
        columns: names.into_iter().zip(types).collect(),
        key: row.get::<_, Vec<i16>>(4).iter().map(|key| numbers.iter().position(|number| number == key)).collect(),
        key_index: row.get::<_, Option<u32>>(3).unwrap_or_default(),
        key_schemas: row.get(5),
        partitions_log_whole_rows: row.get(9),
    }))
}

/// The key of a table as the log had it, which may be before columns were renamed, added or dropped.
fn key_then(relation: &Relation, now: Option<&Description>) -> Vec<usize> {
    let then = &relation.columns;
    let mut key = Vec::new();
    if let Some(now) = now {
        let Some(indexes) = &now.key else { return key };
        let find = |&index: &usize| {
            let (name, type_oid) = &now.columns[index];
            let was_renamed = then.get(index).is_some_and(|column| {
                column.type_oid == *type_oid && now.columns.iter().all(|(name, _)| *name != column.name)
            });
            then.iter().position(|column| column.name == *name).or(was_renamed.then_some(index))
        };
        key = indexes.iter().map(find).collect::<Option<_>>().unwrap_or_default();
    }
    let identity: Vec<_> = (0..then.len()).filter(|&index| then[index].identifies).collect();
    let is_same = identity.len() == key.len() && key.iter().all(|index| identity.contains(index));
    if relation.has_full_identity || identity.is_empty() || is_same { key } else { identity }
}

#[derive(Default)]
pub struct Types {
    known: HashMap<u32, Type>,
    /// What the log says of types, for those that have been dropped since.
    logged: HashMap<u32, Type>,
}

impl Types {
    pub fn note(&mut self, oid: u32, name: &str, is_built_in: bool) {
        let scalar = |name| if is_built_in { Type::built_in(name) } else { Type::Text };
        let array = name.strip_prefix('_').map(|element| Type::Array(Box::new(scalar(element)), b','));
        self.logged.insert(oid, array.unwrap_or_else(|| scalar(name)));
    }

    async fn resolve(&mut self, client: &Client, oid: u32) -> Result<Type> {
        if let Some(known) = self.known.get(&oid) {
            return Ok(known.clone());
        }
        let Some(row) = client.query_typed_opt(TYPE, &[(&oid, SqlType::OID)]).await? else {
            return Ok(self.logged.get(&oid).cloned().unwrap_or(Type::Text));
        };
        let resolved = match (row.get(1), row.get(2)) {
            (0, None) => Type::built_in(row.get(0)),
            (0, Some(element)) => {
                Type::Array(Box::new(Box::pin(self.resolve(client, element)).await?), row.get::<_, i8>(3) as u8)
            }
            (domain_base, _) => Box::pin(self.resolve(client, domain_base)).await?,
        };
        self.known.insert(oid, resolved.clone());
        Ok(resolved)
    }

    pub async fn of_columns(&mut self, client: &Client, columns: &[(String, u32)]) -> Result<Vec<(String, Type)>> {
        let mut resolved = Vec::new();
        for (name, oid) in columns {
            resolved.push((name.clone(), self.resolve(client, *oid).await?));
        }
        Ok(resolved)
    }
}

/// A table of the stream.
pub struct Table {
    pub layout: Layout,
    pub may_log_whole_rows: bool,
}

/// The tables of the stream. Each is looked up at its first change, since the log describes partitions too.
#[derive(Default)]
pub struct Tables {
    pub types: Types,
    announced: HashMap<u32, Relation>,
    ready: HashMap<u32, Table>,
}

impl Tables {
    pub fn announce(&mut self, relation: Relation) {
        self.ready.remove(&relation.oid);
        self.announced.insert(relation.oid, relation);
    }

    #[inline]
    pub fn get(&self, oid: u32) -> Option<&Table> {
        self.ready.get(&oid)
    }

    pub async fn look_up(&mut self, client: &Client, source: Source<'_>, oid: u32) -> Result<()> {
        let Some(relation) = self.announced.remove(&oid) else { return Ok(()) };
        let now = describe(client, oid).await?;
        let columns: Vec<_> = relation.columns.iter().map(|column| (column.name.clone(), column.type_oid)).collect();
        let (columns, key) = (self.types.of_columns(client, &columns).await?, key_then(&relation, now.as_ref()));
        let layout = Layout::new(source, &relation.schema, &relation.name, columns, key);
        let may_log_whole_rows = now.is_none_or(|now| now.partitions_log_whole_rows);
        self.ready.insert(oid, Table { layout, may_log_whole_rows });
        Ok(())
    }
}
