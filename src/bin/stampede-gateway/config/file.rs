//! Reads the TOML file into settings that remember their lines.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::setting::Setting;
use crate::text;

const MAX_FILE: u64 = 16 << 20;

#[derive(Default)]
pub struct File {
    pub settings: Vec<Setting>,
    pub routes: Vec<RouteTable>,
}

/// One `[[route]]`.
pub struct RouteTable {
    pub place: String,
    pub settings: Vec<Setting>,
}

pub fn read(path: &Path) -> Result<File, String> {
    let text = text::read_file(path, MAX_FILE)?;
    Source { path, text: &text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
        .file()
}

struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Source<'_> {
    fn file(&self) -> Result<File, String> {
        let table = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        let mut file = File::default();
        for (key, value) in table.get_ref() {
            if key.get_ref().eq_ignore_ascii_case("route") {
                file.routes.extend(self.routes(value)?);
            } else {
                file.settings.push(self.setting(key, value)?);
            }
        }
        Ok(file)
    }

    fn routes(&self, value: &Spanned<DeValue<'_>>) -> Result<Vec<RouteTable>, String> {
        let misshapen =
            || format!("{}: start each route with [[route]]", self.place(value.span().start, "route"));
        let route = |route: &Spanned<DeValue<'_>>| {
            let table = route.get_ref().as_table().ok_or_else(misshapen)?;
            let settings = table.iter().map(|(key, value)| self.setting(key, value));
            let settings = settings.collect::<Result<_, _>>()?;
            Ok(RouteTable { place: self.place(route.span().start, "route"), settings })
        };
        value.get_ref().as_array().ok_or_else(misshapen)?.iter().map(route).collect()
    }

    fn setting(
        &self,
        key: &Spanned<impl AsRef<str>>,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<Setting, String> {
        let name = key.get_ref().as_ref();
        let place = self.place(key.span().start, name);
        let values = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            single => scalar(single).map(|value| vec![value]),
        };
        let values = values.ok_or_else(|| {
            format!("{place}: expected text, a number, true, false or a list; the only table is [[route]]")
        })?;
        Ok(Setting::new(name, values, place))
    }

    /// Quotes the key alone, since the rest of the line may be a secret.
    fn syntax_error(&self, error: &toml::de::Error) -> String {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.split('\n').nth(self.line_at(offset) - 1).unwrap_or_default();
        let is_key = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let key = line.trim_start_matches([' ', '\t', '[']).split(|c| !is_key(c)).next().unwrap_or_default();
        format!("{}: {}", self.place(offset, key), error.message())
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }

    fn place(&self, offset: usize, key: &str) -> String {
        let line = format!("{}:{}", self.path.display(), self.line_at(offset));
        if key.is_empty() { line } else { format!("{line}: {key}") }
    }
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
