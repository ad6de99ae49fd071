//! As much of instance admin as clients use at start-up.
//!
//! Every instance exists. One that was created by name is kept as a table with that name and no
//! families, so that it is listed even while it has no tables of its own.

use std::collections::BTreeSet;

use prost::Message;
use widerow::{Result, Schema};

use super::Call;
use super::names::{DEFAULT_INSTANCE, split_instance};
use crate::convert::ensure;
use crate::proto::admin::{
    Cluster, CreateInstanceRequest, Instance, ListClustersResponse, ListInstancesResponse,
};
use crate::proto::{Any, Empty, Name, Operation};

/// The one cluster of each instance.
pub const CLUSTER: &str = "local";
const DESCRIPTION: &str = "bigtable.instance";
/// The state of an instance or a cluster, the type of an instance, and the storage of a cluster.
const READY: i32 = 1;
const PRODUCTION: i32 = 1;
const SSD: i32 = 1;

impl Call<'_> {
    pub async fn create_instance(&self, request: CreateInstanceRequest) -> Result<Operation> {
        let CreateInstanceRequest { parent, instance_id: id, instance } = request;
        ensure!(
            !id.is_empty() && !id.contains('/'),
            "an instance's id may not be empty or have a '/'"
        );
        let name = format!("{parent}/instances/{id}");
        split_instance(&name)?;
        let schema = Schema::default().metadata(DESCRIPTION, instance.encode_to_vec());
        self.context.db().create_table(&name, schema)?;
        Ok(finished(
            &name,
            Any::new("google.bigtable.admin.v2.CreateInstanceMetadata", &Empty {}),
            Any::new("google.bigtable.admin.v2.Instance", &self.instance(name.clone())?),
        ))
    }

    pub async fn get_instance(&self, Name { name }: Name) -> Result<Instance> {
        self.instance(name)
    }

    pub async fn list_instances(
        &self,
        Name { name: parent }: Name,
    ) -> Result<ListInstancesResponse> {
        let (prefix, tables) = (format!("{parent}/instances/"), self.context.db().table_names());
        let ids = tables.iter().filter_map(|name| name.strip_prefix(&prefix)?.split('/').next());
        let ids = BTreeSet::from_iter(ids.chain([DEFAULT_INSTANCE]));
        let instances = ids.into_iter().map(|id| self.instance(format!("{prefix}{id}")));
        Ok(ListInstancesResponse { instances: instances.collect::<Result<_>>()? })
    }

    pub async fn list_clusters(&self, Name { name: parent }: Name) -> Result<ListClustersResponse> {
        let cluster = Cluster {
            name: format!("{parent}/clusters/{CLUSTER}"),
            location: format!("projects/{}/locations/{CLUSTER}", split_instance(&parent)?.0),
            state: READY,
            serve_nodes: 1,
            default_storage_type: SSD,
        };
        Ok(ListClustersResponse { clusters: vec![cluster] })
    }

    fn instance(&self, name: String) -> Result<Instance> {
        let schema = self.context.db().table(&name).and_then(|table| table.schema()).ok();
        let stored = schema.and_then(|it| Instance::decode(&**it.metadata.get(DESCRIPTION)?).ok());
        let display_name = split_instance(&name)?.1.into();
        let instance = stored.unwrap_or(Instance { display_name, ..Instance::default() });
        Ok(Instance { name, state: READY, kind: instance.kind.max(PRODUCTION), ..instance })
    }
}

/// An operation on `subject` that leaves the client nothing to poll.
pub fn finished(subject: &str, metadata: Any, response: Any) -> Operation {
    let name = format!("operations/{subject}/operations/{}", fastrand::u32(..));
    Operation { name, metadata: Some(metadata), done: true, response: Some(response) }
}
