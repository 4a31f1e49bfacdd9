//! `AdminService`: managing subscribers, journals and specs.

use std::sync::Arc;

use changehub::proto::*;
use tonic::{Request, Response, Status};

use super::stubs::admin_service_server::AdminService;
use crate::hub::{Action, Hub, Order, Page};

type Answer<T> = Result<Response<T>, Status>;

fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no {name}; set it")))
}

fn order(action: Action, subscriber: String, filter: Option<EntryFilter>, force: bool) -> Order {
    Order { action, subscriber, target: None, filter: filter.unwrap_or_default(), force }
}

async fn count(hub: &Arc<Hub>, order: Order) -> Answer<CountResponse> {
    Ok(Response::new(CountResponse { count: hub.operate(order).await? }))
}

#[tonic::async_trait]
impl AdminService for Arc<Hub> {
    async fn create_subscriber(&self, request: Request<CreateSubscriberRequest>) -> Answer<Subscriber> {
        Hub::create_subscriber(self, required(request.into_inner().subscriber, "subscriber")?).await.map(Response::new)
    }

    async fn get_subscriber(&self, request: Request<GetSubscriberRequest>) -> Answer<Subscriber> {
        Hub::get_subscriber(self, &request.into_inner().name).await.map(Response::new)
    }

    async fn list_subscribers(&self, request: Request<ListSubscribersRequest>) -> Answer<ListSubscribersResponse> {
        Ok(Response::new(Hub::list_subscribers(self, request.into_inner()).await))
    }

    async fn update_subscriber(&self, request: Request<UpdateSubscriberRequest>) -> Answer<Subscriber> {
        let UpdateSubscriberRequest { subscriber, update_mask } = request.into_inner();
        let paths = update_mask.unwrap_or_default().paths;
        Hub::update_subscriber(self, required(subscriber, "subscriber")?, &paths).await.map(Response::new)
    }

    async fn delete_subscriber(&self, request: Request<DeleteSubscriberRequest>) -> Answer<()> {
        let DeleteSubscriberRequest { name, force } = request.into_inner();
        Hub::delete_subscriber(self, &name, force).await.map(Response::new)
    }

    async fn set_paused(&self, request: Request<SetPausedRequest>) -> Answer<()> {
        let SetPausedRequest { subscriber, paused } = request.into_inner();
        Hub::set_paused(self, &subscriber, paused).await.map(Response::new)
    }

    async fn search_journal(&self, request: Request<SearchJournalRequest>) -> Answer<Page> {
        self.search(request.into_inner()).await.map(Response::new)
    }

    async fn discard(&self, request: Request<DiscardRequest>) -> Answer<CountResponse> {
        let DiscardRequest { subscriber, filter } = request.into_inner();
        count(self, order(Action::Discard, subscriber, filter, false)).await
    }

    async fn redrive(&self, request: Request<RedriveRequest>) -> Answer<CountResponse> {
        let RedriveRequest { subscriber, filter, force } = request.into_inner();
        count(self, order(Action::Redrive, subscriber, filter, force)).await
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Answer<CountResponse> {
        let MoveRequest { subscriber, filter, target, force } = request.into_inner();
        count(self, Order { target: Some(target), ..order(Action::Move, subscriber, filter, force) }).await
    }

    async fn replay(&self, request: Request<ReplayRequest>) -> Answer<CountResponse> {
        let ReplayRequest { subscriber, filter, force } = request.into_inner();
        count(self, order(Action::Replay, subscriber, filter, force)).await
    }

    async fn list_tombstones(&self, request: Request<ListTombstonesRequest>) -> Answer<ListTombstonesResponse> {
        self.tombstones(request.into_inner()).await.map(Response::new)
    }

    async fn put_event_spec(&self, request: Request<PutEventSpecRequest>) -> Answer<EventSpec> {
        self.put_spec(required(request.into_inner().spec, "spec")?).await.map(Response::new)
    }

    async fn list_event_specs(&self, _: Request<ListEventSpecsRequest>) -> Answer<ListEventSpecsResponse> {
        Ok(Response::new(ListEventSpecsResponse { specs: self.specs() }))
    }

    async fn delete_event_spec(&self, request: Request<DeleteEventSpecRequest>) -> Answer<()> {
        let DeleteEventSpecRequest { publisher, name } = request.into_inner();
        self.delete_spec(&publisher, &name).await.map(Response::new)
    }
}
