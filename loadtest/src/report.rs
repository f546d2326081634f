//! A run's figures, for scripts and for people.

use serde_json::Value;
use stillme_eval::Table;

/// Each figure has a JSON key, and a label if it is in the table. One that could not be measured is `null`.
#[derive(Default)]
pub struct Report(Vec<(String, String, Value)>);

impl Report {
    pub fn add(
        &mut self,
        key: impl Into<String>,
        label: impl Into<String>,
        value: impl Into<Value>,
    ) {
        self.0.push((key.into(), label.into(), value.into()));
    }

    pub fn json(&self) -> Value {
        self.0.iter().map(|(key, _, value)| (key.as_str(), value.clone())).collect()
    }

    pub fn table(&self) -> String {
        let mut table = Table::new("stillme load test", ["Measure", "Value"]);
        for (_, label, value) in
            self.0.iter().filter(|(_, label, value)| !label.is_empty() && !value.is_null())
        {
            table.row([label, &readable(value)]);
        }
        table.to_string()
    }
}

fn readable(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::Bool(is_so), _) => if *is_so { "yes" } else { "no" }.into(),
        (_, Some(number)) if number >= 100.0 => {
            indicatif::HumanCount(number.round() as u64).to_string()
        }
        (_, Some(number)) if value.is_f64() => format!("{number:.2}"),
        // As JSON, which escapes any control characters in a server's words.
        _ => value.to_string(),
    }
}
