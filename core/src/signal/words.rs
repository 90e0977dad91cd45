//! Enums that people type: lower case when written, any case when read.

pub trait Words: Copy + Default + 'static {
    /// In the order declared, which is also each word's number in protobuf.
    const ALL: &[Self];

    fn from_wire(number: u64) -> Self {
        usize::try_from(number).ok().and_then(|index| Self::ALL.get(index)).copied().unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("unknown value `{given}`, expected one of `{}`", expected.join("`, `"))]
pub struct UnknownWord {
    pub given: String,
    pub expected: &'static [&'static str],
}

#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(into = "&str", try_from = "String")]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $crate::signal::Words for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                concat!(module_path!(), "::", stringify!($name)).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let words: &[&str] = &[$($text),+];
                schemars::json_schema!({"type": "string", "enum": words})
            }
        }

        impl From<$name> for &str {
            fn from(word: $name) -> Self {
                word.as_str()
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::signal::UnknownWord;
            fn from_str(text: &str) -> Result<Self, $crate::signal::UnknownWord> {
                $(if text.trim().eq_ignore_ascii_case($text) { return Ok(Self::$variant); })+
                let given = $crate::signal::clip(text, 60).to_string();
                Err($crate::signal::UnknownWord { given, expected: &[$($text),+] })
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::signal::UnknownWord;
            fn try_from(text: String) -> Result<Self, $crate::signal::UnknownWord> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}
