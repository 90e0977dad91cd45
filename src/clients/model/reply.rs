//! Finds the JSON object in what a model wrote.

use anyhow::anyhow;
use jsonschema::Validator;
use serde_json::{Deserializer, Value as Json};

use super::ModelError;
use super::pseudonyms::Pseudonyms;
use super::schema::respell_choices;
use crate::signal::clip;

const MAX_BRACES_TRIED: usize = 64;
const MAX_MISFIT_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum ReplyError {
    #[error("it is empty")]
    Empty,
    #[error("it was cut off before its end")]
    CutOff,
    #[error("it was cut off before its end, at the limit on its length")]
    TooLong,
    #[error("it holds no JSON object")]
    NoObject,
    #[error("it holds more than one answer")]
    SeveralAnswers,
    /// By the server's word.
    #[error("it does not fit the schema")]
    OffSchema,
    /// In the validator's words.
    #[error("{problem}")]
    Invalid { problem: String },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FinishReason {
    Whole,
    CutOff,
    Refused,
    /// The server says so itself, whatever the text looks like.
    OffSchema,
}

pub fn read(
    text: &str,
    finish_reason: FinishReason,
    pseudonyms: &Pseudonyms,
    schema: &Json,
    validator: &Validator,
) -> Result<Json, ModelError> {
    match finish_reason {
        FinishReason::Whole => fitting_object(text, pseudonyms, schema, validator).map_err(ModelError::Unreadable),
        FinishReason::CutOff => Err(ModelError::Unreadable(ReplyError::TooLong)),
        FinishReason::OffSchema => Err(ModelError::Unreadable(ReplyError::OffSchema)),
        FinishReason::Refused => Err(ModelError::Unavailable(anyhow!("it declined to answer"))),
    }
}

fn fitting_object(
    text: &str,
    pseudonyms: &Pseudonyms,
    schema: &Json,
    validator: &Validator,
) -> Result<Json, ReplyError> {
    let mut fitting: Option<Json> = None;
    let mut misfit = ReplyError::NoObject;
    for mut object in objects(after_thoughts(text)?)? {
        pseudonyms.restore(&mut object);
        respell_choices(&mut object, schema);
        if let Some(problem) = misfit_of(&object, validator) {
            misfit = ReplyError::Invalid { problem };
        } else if fitting.as_ref().is_some_and(|earlier| *earlier != object) {
            // One of them may be quoted from a log, and nothing says which.
            return Err(ReplyError::SeveralAnswers);
        } else {
            fitting = Some(object);
        }
    }
    fitting.ok_or(misfit)
}

fn misfit_of(object: &Json, validator: &Validator) -> Option<String> {
    let error = validator.validate(object).err()?;
    let problem = match error.instance_path().to_string().trim_start_matches('/') {
        "" => error.to_string(),
        member => format!("`{member}`: {error}"),
    };
    Some(clip(&problem, MAX_MISFIT_BYTES).into())
}

fn after_thoughts(text: &str) -> Result<&str, ReplyError> {
    let answer = if text.trim_start().starts_with("<think>") {
        text.split_once("</think>").ok_or(ReplyError::CutOff)?.1
    } else {
        // Some chat templates write the opening tag themselves. No JSON string holds a line end.
        text.split_once("\n</think>").map_or(text, |(_, answer)| answer)
    };
    if answer.trim().is_empty() { Err(ReplyError::Empty) } else { Ok(answer) }
}

/// Every outermost object, whatever fences or prose lie around it.
fn objects(mut rest: &str) -> Result<Vec<Json>, ReplyError> {
    let mut found = Vec::new();
    for _ in 0..MAX_BRACES_TRIED {
        let Some(from_brace) = rest.find('{').and_then(|at| rest.get(at..)) else { break };
        let mut values = Deserializer::from_str(from_brace).into_iter::<Json>();
        let length = match values.next() {
            Some(Ok(object)) => {
                found.push(object);
                values.byte_offset()
            }
            Some(Err(error)) if error.is_eof() => return Err(ReplyError::CutOff),
            _ => 1,
        };
        rest = from_brace.get(length..).unwrap_or_default();
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CUT_OFF: &str = "it was cut off before its end";

    #[test]
    fn the_object_is_found_or_the_fault_is_named() {
        let schema = json!({"properties": {"a": {"type": "string", "maxLength": 1}}, "required": ["a"]});
        let validator = crate::clients::model::schema::validator(&schema).unwrap();
        for (text, expected) in [
            (r#"{"a":"too long"}"#, Ok("too long")),
            ("```json\r\n{\"a\": \"x\"}\r\n```", Ok("x")),
            (r#"For {service}, given {"b":1}: {"a":"} ``` é"}. Done."#, Ok("} ``` é")),
            (r#"<think>{"a":"draft"}</think>{"a":"x"}"#, Ok("x")),
            ("{\"a\":\"draft\"}\n</think>\n{\"a\":\"x\"}", Ok("x")),
            (r#"{"a":"a log said </think>"}"#, Ok("a log said </think>")),
            (r#"{"a":"x"} That is: {"a":"x"}"#, Ok("x")),
            (r#"{"a":"x"} or {"a":"y"}"#, Err("it holds more than one answer")),
            (" \n", Err("it is empty")),
            ("<think>hm</think>", Err("it is empty")),
            (r#"<think>{"a":"draft"}"#, Err(CUT_OFF)),
            (r#"{"b":{"a":"x"},"a":"the po"#, Err(CUT_OFF)),
            ("Restart it.", Err("it holds no JSON object")),
            ("{}", Err(r#""a" is a required property"#)),
            (r#"{"a":1}"#, Err(r#"`a`: 1 is not of type "string""#)),
        ] {
            let expected = expected.map(|a| json!({"a": a})).map_err(String::from);
            let found = fitting_object(text, &Pseudonyms::default(), &schema, &validator);
            assert_eq!(found.map_err(|error| error.to_string()), expected, "{text}");
        }
    }
}
