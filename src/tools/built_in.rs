//! The tools that come with Sentinel. To add one, write its [`Definition`] and give it a line in the table.

use futures_util::future::BoxFuture;
use serde_json::{Value as Json, json};

use super::{Situation, Systems, cluster, firewall, forge, units};
use crate::domain::{Cause, NoPlan, Plan, Risk};
use crate::signal::words;

/// Makes the enum [`BuiltInTool`], and the way from each of its variants to a definition.
macro_rules! built_in_tools {
    ($($(#[$meta:meta])* $variant:ident = $name:literal => $definition:expr,)+) => {
        words!(BuiltInTool { $($(#[$meta])* $variant = $name,)+ });

        impl BuiltInTool {
            pub(super) fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &$definition,)+
                }
            }
        }
    };
}

built_in_tools! {
    #[default]
    Rollback = "rollback" => cluster::rollback::TOOL,
    RestartPods = "restart_pods" => cluster::restart_pods::TOOL,
    Scale = "scale" => cluster::scale::TOOL,
    RightSize = "right_size" => cluster::right_size::TOOL,
    MeshWeight = "mesh_weight" => cluster::mesh::TOOL,
    OpenPr = "open_pr" => forge::open_pr::TOOL,
    WafRule = "waf_rule" => firewall::TOOL,
    CancelPipeline = "cancel_pipeline" => forge::pipeline::TOOL,
    RestartUnit = "restart_unit" => units::RESTART,
    StartUnit = "start_unit" => units::START,
}

/// The tool's settings may replace its description, its risk and what it fixes.
pub struct Definition {
    pub description: &'static str,
    pub risk: Risk,
    pub fixes: &'static [Cause],
    /// The section of the settings without which it cannot work.
    pub needs: Option<&'static str>,
    /// Of its parameters.
    pub schema: fn() -> Json,
    pub plan: Planner,
}

/// It reads what it must, and changes nothing.
pub type Planner = for<'a> fn(&'a Situation<'a>, &'a Systems) -> BoxFuture<'a, Result<Plan, NoPlan>>;

impl BuiltInTool {
    pub fn needs(self) -> Option<&'static str> {
        self.definition().needs
    }

    pub(super) fn schema(self) -> Json {
        (self.definition().schema)()
    }

    pub(super) async fn plan(self, situation: &Situation<'_>, systems: &Systems) -> Result<Plan, NoPlan> {
        (self.definition().plan)(situation, systems).await
    }
}

/// The schema of these optional parameters, and no others.
pub fn schema_of(properties: Json) -> Json {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}
