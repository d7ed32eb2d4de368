//! Wraps JSON for tests: a missing key fails the test, and a value prints in a few lines.

use serde_json::Value;
use std::fmt;
use std::ops::{Deref, Index};
use std::process::Output;

/// The most characters that are printed of a value, and of a list or an object inside an object.
const MAX_PRINTED: usize = 900;
const MAX_NESTED: usize = 200;

#[derive(Clone)]
pub struct Json {
    /// Where this value is in the document, such as `.runs[0].lost`.
    path: String,
    value: Value,
    /// The members of `value`, in the same order.
    members: Vec<Json>,
}

impl Json {
    #[track_caller]
    pub fn parse(text: impl AsRef<[u8]>) -> Self {
        Self::new(String::new(), serde_json::from_slice(text.as_ref()).unwrap())
    }

    /// Parses a program's output, whether or not the program succeeded.
    #[track_caller]
    pub fn printed(output: &Output) -> Self {
        assert!(!output.stdout.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        Self::parse(&output.stdout)
    }

    /// Parses a program's output, and checks that the program succeeded.
    #[track_caller]
    pub fn of(output: &Output) -> Self {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self::parse(&output.stdout)
    }

    fn new(path: String, value: Value) -> Self {
        let member = |step: String, it: &Value| Self::new(format!("{path}{step}"), it.clone());
        let members = match &value {
            Value::Array(all) => {
                (0..).zip(all).map(|(i, it)| member(format!("[{i}]"), it)).collect()
            }
            Value::Object(all) => {
                all.iter().map(|(key, it)| member(format!(".{key}"), it)).collect()
            }
            _ => Vec::new(),
        };
        Self { path, value, members }
    }

    #[track_caller]
    pub fn count(&self) -> u64 {
        self.expect("a count", self.value.as_u64())
    }

    #[track_caller]
    pub fn figure(&self) -> f64 {
        self.expect("a number", self.value.as_f64())
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        self.expect("text", self.value.as_str())
    }

    /// The members of a list, or the values of an object.
    #[track_caller]
    pub fn list(&self) -> &[Self] {
        let has_members = self.value.is_array() || self.value.is_object();
        self.expect("a list", has_members.then_some(&self.members))
    }

    /// Whether a list of sentences has one with `words` in it.
    #[track_caller]
    pub fn mentions(&self, words: &str) -> bool {
        self.list().iter().any(|it| it.text().contains(words))
    }

    #[track_caller]
    fn expect<T>(&self, wanted: &str, found: Option<T>) -> T {
        let Some(found) = found else { panic!("`{}` is not {wanted}: {self}", self.path) };
        found
    }
}

impl Index<&str> for Json {
    type Output = Self;

    #[track_caller]
    fn index(&self, key: &str) -> &Self {
        let place = self.value.as_object().and_then(|all| all.keys().position(|it| it == key));
        &self.members[self.expect(&format!("an object with the key `{key}`"), place)]
    }
}

impl Index<usize> for Json {
    type Output = Self;

    #[track_caller]
    fn index(&self, place: usize) -> &Self {
        self.expect(&format!("a list of over {place}"), self.list().get(place))
    }
}

impl Deref for Json {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

/// Comparing a null with a number, a string or a boolean fails the test, with `==` and with `!=`.
impl<T> PartialEq<T> for Json
where
    Value: PartialEq<T>,
{
    #[track_caller]
    fn eq(&self, other: &T) -> bool {
        self.expect("a value", (!self.value.is_null()).then(|| self.value == *other))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut brief = self.value.clone();
        for member in brief.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            if !member.is_string() && member.to_string().len() > MAX_NESTED {
                *member = "…".into();
            }
        }
        write!(f, "{:.MAX_PRINTED$}", brief.to_string())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[test]
fn a_missing_key_or_a_null_fails_any_comparison_in_a_few_lines() {
    let json = Json::parse(format!(r#"{{"lost": 0, "time": null, "runs": {:?}}}"#, [7; 9000]));
    assert!(json["lost"] == 0 && json["runs"][8999] == 7);
    let checks: [fn(&Json) -> bool; 3] =
        [|it| it["lots"] != 0, |it| it["time"] != 0, |it| it["runs"][9000] != 0];
    for check in checks {
        let panic = std::panic::catch_unwind(|| check(&json)).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().len() < 1000);
    }
}
