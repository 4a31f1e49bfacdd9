//! `changehub tenants`

use changehub::proto::{
    ListTenantsRequest, PutTenantRequest, Quotas, Tenant, access_service_client::AccessServiceClient,
};
use serde_json::json;

use super::{
    connection::Connection,
    output::{Table, json_text, print},
    units::{parse_size, show_size},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tenants, with what they use of their quotas
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Change a tenant's quotas, or create it; 0 lifts a quota, and those that are left out stay
    Set {
        name: String,
        /// Past this much, such as 20GiB, publishing is refused and delivery goes on
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        stored_bytes: Option<u64>,
        /// Publishers are slowed down to this rate
        #[arg(long, value_name = "N")]
        events_per_second: Option<u32>,
        /// The most connections at a time
        #[arg(long, value_name = "N")]
        connections: Option<u32>,
        /// The most subscribers
        #[arg(long, value_name = "N")]
        subscribers: Option<u32>,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut access = AccessServiceClient::new(args.connection.client().await?.transport());
    let tenants = access.list_tenants(ListTenantsRequest {}).await?.into_inner().tenants;
    match args.action {
        Action::List { json: true } => tenants.iter().try_for_each(print_json)?,
        Action::List { json: false } => print_table(&tenants)?,
        Action::Set { name, stored_bytes, events_per_second, connections, subscribers } => {
            let known = tenants.iter().find(|tenant| tenant.name.eq_ignore_ascii_case(&name));
            let old = known.and_then(|tenant| tenant.quotas).unwrap_or_default();
            let quotas = Quotas {
                stored_bytes: stored_bytes.unwrap_or(old.stored_bytes),
                events_per_second: events_per_second.unwrap_or(old.events_per_second),
                connections: connections.unwrap_or(old.connections),
                subscribers: subscribers.unwrap_or(old.subscribers),
            };
            let tenant = Some(Tenant { name, quotas: Some(quotas), usage: None });
            print_table(&[access.put_tenant(PutTenantRequest { tenant }).await?.into_inner()])?;
        }
    }
    Ok(())
}

fn print_json(Tenant { name, quotas, usage }: &Tenant) -> std::io::Result<()> {
    let Quotas { stored_bytes, events_per_second, connections, subscribers } = quotas.unwrap_or_default();
    print(json_text(&json!({
        "name": name,
        "quotas": {
            "stored_bytes": stored_bytes,
            "events_per_second": events_per_second,
            "connections": connections,
            "subscribers": subscribers,
        },
        "usage": usage.map(|usage| json!({
            "stored_bytes": usage.stored_bytes,
            "connections": usage.connections,
            "subscribers": usage.subscribers,
        })),
    })))
}

fn print_table(tenants: &[Tenant]) -> std::io::Result<()> {
    // A tenant that is not open has no usage.
    let share = |used: Option<u64>, quota: u64, show: fn(u64) -> String| {
        let used = used.map_or("-".into(), show);
        if quota == 0 { used } else { format!("{used} of {}", show(quota)) }
    };
    let count = |number: u64| number.to_string();
    let mut table = Table::new(&["NAME", "STORED", "CONNECTIONS", "SUBSCRIBERS", "EVENTS A SECOND"]);
    for Tenant { name, quotas, usage } in tenants {
        let quotas = quotas.unwrap_or_default();
        table.row([
            name.clone(),
            share(usage.map(|usage| usage.stored_bytes), quotas.stored_bytes, show_size),
            share(usage.map(|usage| usage.connections.into()), quotas.connections.into(), count),
            share(usage.map(|usage| usage.subscribers.into()), quotas.subscribers.into(), count),
            if quotas.events_per_second == 0 { "any".into() } else { format!("up to {}", quotas.events_per_second) },
        ]);
    }
    table.print()
}
