//! Why a call of a tool cannot be turned into an action.

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ActionError {
    #[error("there is no tool named {tool}")]
    NoSuchTool { tool: String },
    #[error("{target} is not among the targets of {tool}")]
    NotATarget { tool: String, target: String },
    #[error("{tool} is no read-only tool")]
    NotReadOnly { tool: String },
    #[error("the tool does nothing")]
    NoEffect,
    #[error("the parameter {name} has no value")]
    MissingParameter { name: String },
    #[error("{{{name}}} is {value}, which is not a plain name")]
    NotAPlainName { name: String, value: String },
}
