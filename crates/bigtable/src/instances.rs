//! As much of instance admin as clients use at start-up.
//!
//! Every instance exists. One that was created by name is kept as a table with that name and no
//! families, so that it is listed even while it has no tables of its own.

use std::collections::BTreeSet;

use prost::Message;
use widerow::{Result, Schema};
use widerow_bigtable_proto::ensure;
use widerow_bigtable_proto::messages::admin::{
    Cluster, CreateInstanceRequest, GetInstanceRequest, Instance, ListClustersRequest,
    ListClustersResponse, ListInstancesRequest, ListInstancesResponse, StorageType, cluster,
    instance,
};
use widerow_bigtable_proto::messages::any;
use widerow_bigtable_proto::messages::longrunning::Operation;

use crate::call::Call;
use crate::names::{CLUSTER, DEFAULT_INSTANCE, split_instance};
use crate::reply::finished_operation;

/// The key of the table metadata that holds an encoded `Instance`.
const DESCRIPTION: &str = "bigtable.instance";

impl Call<'_> {
    pub async fn create_instance(&self, request: CreateInstanceRequest) -> Result<Operation> {
        let CreateInstanceRequest { parent, instance_id: id, instance, .. } = request;
        let is_valid = !id.is_empty() && !id.contains('/');
        ensure!(is_valid, "an instance's id may not be empty or have a '/'");
        let name = format!("{parent}/instances/{id}");
        split_instance(&name)?;
        let Instance { display_name, r#type, labels, .. } = instance.unwrap_or_default();
        let instance = Instance { display_name, r#type, labels, ..Instance::default() };
        let schema = Schema::default().metadata(DESCRIPTION, instance.encode_to_vec());
        self.context.db().create_table(&name, schema)?;
        Ok(finished_operation(
            &name,
            any("google.bigtable.admin.v2.CreateInstanceMetadata", &()),
            any("google.bigtable.admin.v2.Instance", &self.instance(name.clone())?),
        ))
    }

    pub async fn get_instance(&self, request: GetInstanceRequest) -> Result<Instance> {
        self.instance(request.name)
    }

    pub async fn list_instances(
        &self,
        ListInstancesRequest { parent, .. }: ListInstancesRequest,
    ) -> Result<ListInstancesResponse> {
        let (prefix, tables) = (format!("{parent}/instances/"), self.context.db().table_names());
        let ids = tables.iter().filter_map(|name| name.strip_prefix(&prefix)?.split('/').next());
        let ids = BTreeSet::from_iter(ids.chain([DEFAULT_INSTANCE]));
        let instances = ids.into_iter().map(|id| self.instance(format!("{prefix}{id}")));
        let instances = instances.collect::<Result<_>>()?;
        Ok(ListInstancesResponse { instances, ..Default::default() })
    }

    pub async fn list_clusters(
        &self,
        ListClustersRequest { parent, .. }: ListClustersRequest,
    ) -> Result<ListClustersResponse> {
        let cluster = Cluster {
            name: format!("{parent}/clusters/{CLUSTER}"),
            location: format!("projects/{}/locations/{CLUSTER}", split_instance(&parent)?.0),
            state: cluster::State::Ready.into(),
            serve_nodes: 1,
            default_storage_type: StorageType::Ssd.into(),
            ..Cluster::default()
        };
        Ok(ListClustersResponse { clusters: vec![cluster], ..Default::default() })
    }

    fn instance(&self, name: String) -> Result<Instance> {
        let schema = self.context.db().table(&name).and_then(|table| table.schema()).ok();
        let stored = schema.and_then(|it| Instance::decode(&**it.metadata.get(DESCRIPTION)?).ok());
        let display_name = split_instance(&name)?.1.into();
        let instance = stored.unwrap_or(Instance { display_name, ..Instance::default() });
        let r#type = instance.r#type.max(instance::Type::Production.into());
        Ok(Instance { name, state: instance::State::Ready.into(), r#type, ..instance })
    }
}
