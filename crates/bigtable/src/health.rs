//! gRPC's health service, and PingAndWarm. No field of their requests matters.

use futures_util::{StreamExt, stream};
use prost::Message;
use widerow::Result;
use widerow_bigtable_proto::messages::HealthCheckResponse;

use crate::call::Call;
use crate::reply::Reply;

const SERVING: HealthCheckResponse = HealthCheckResponse { status: 1 };
const NOT_SERVING: HealthCheckResponse = HealthCheckResponse { status: 2 };

impl Call<'_> {
    pub async fn ping(&self, _: ()) -> Result<()> {
        Ok(())
    }

    pub async fn check_health(&self, _: ()) -> Result<HealthCheckResponse> {
        Ok(if self.context.is_draining() { NOT_SERVING } else { SERVING })
    }

    pub async fn watch_health(&self, _: ()) -> Result<Reply> {
        let context = self.context.clone();
        let last = stream::once(async move {
            context.draining().await;
            NOT_SERVING
        });
        Ok(Reply::stream(stream::iter([SERVING]).chain(last).map(|it| Ok(it.encode_to_vec()))))
    }
}
