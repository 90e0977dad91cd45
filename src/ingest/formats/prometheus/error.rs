//! What is wrong with a line of an exposition. It never quotes the line, which has not been redacted.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {number}: {cause}")]
pub struct BadLine {
    pub number: usize,
    pub cause: LineError,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LineError {
    #[error("only the first {limit} lines are read")]
    TooManyLines { limit: usize },
    #[error("it is longer than {limit} bytes")]
    TooLong { limit: usize },
    #[error("it has more than {limit} labels")]
    TooManyLabels { limit: usize },
    #[error("its histogram has more than {limit} buckets")]
    TooManyBuckets { limit: usize },
    #[error("a carriage return stands inside this comment; lines must end in LF or CRLF")]
    CarriageReturn,
    #[error("it does not begin with a metric's name")]
    NoName,
    #[error("it has no value")]
    NoValue,
    #[error("its value is not a number")]
    BadValue,
    #[error("its timestamp is not a time")]
    BadTimestamp,
    #[error("it goes on after its timestamp")]
    TrailingText,
    #[error("expected a label's name or `}}`")]
    NoLabelName,
    #[error("a label has no `=`")]
    NoLabelValue,
    #[error("it has the same label twice")]
    RepeatedLabel,
    #[error("a label's value is not in double quotes")]
    UnquotedLabelValue,
    #[error("a quote is never closed")]
    UnclosedQuote,
    #[error("a bucket needs a number in its `le` label")]
    NoBucketBound,
}
