//! The configuration file. The key `jobs` in the table `[quota]` is the setting `quota-jobs`.

use std::collections::HashSet;

use toml::de::{DeTable, DeValue};

use super::table::SETTINGS;
use super::values::{self, Parsed};
use super::{Draft, Resource};
use crate::text::printable;

/// At which byte of the file something is wrong, and what.
type Mistake = (usize, String);

/// Applies the file's contents, or says which line is wrong.
pub(super) fn apply(draft: &mut Draft, contents: &[u8]) -> Parsed<()> {
    Reader { draft, seen: HashSet::new() }.file(contents).map_err(|(at, cause)| {
        let number = contents.iter().take(at).filter(|&&byte| byte == b'\n').count();
        let line = contents.split(|&byte| byte == b'\n').nth(number).unwrap_or_default();
        let line = printable(String::from_utf8_lossy(line).trim(), 120);
        format!("line {}: {line}: {}", number + 1, printable(&cause, 600))
    })
}

struct Reader<'a> {
    draft: &'a mut Draft,
    /// TOML's own check for repeated keys misses those that are spelled differently.
    seen: HashSet<String>,
}

impl Reader<'_> {
    fn file(&mut self, contents: &[u8]) -> Result<(), Mistake> {
        let text = str::from_utf8(contents)
            .map_err(|error| (error.valid_up_to(), "save the file as UTF-8".into()))?;
        let table = DeTable::parse(text).map_err(syntax)?;
        self.table(&[], table.get_ref())
    }

    fn table(&mut self, path: &[&str], table: &DeTable) -> Result<(), Mistake> {
        for (key, value) in table {
            let path = [path, &[key.get_ref().trim()]].concat();
            match (value.get_ref(), &path[..]) {
                (DeValue::Table(inner), _) => self.table(&path, inner)?,
                (value, path) => {
                    self.entry(path, value).map_err(|cause| (key.span().start, cause))?
                }
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: &[&str], value: &DeValue) -> Parsed<()> {
        let text = text_of(value)?;
        let name = match path {
            [table, user, key] if table.eq_ignore_ascii_case("user") => {
                let uid = values::user(user).map_err(|cause| format!("[user.{user}]: {cause}"))?;
                let names = Resource::ALL.map(Resource::name);
                let resource = values::choice(key, &Resource::ALL.map(|it| (it.name(), it)))
                    .map_err(|_| format!("a user's quotas are {}", names.join(", ")))?;
                resource.set(self.draft.settings.quotas.users.entry(uid).or_default(), &text)?;
                format!("user.{uid}.{}", resource.name())
            }
            _ => {
                let name = path.join("-").to_lowercase().replace('_', "-");
                let setting = SETTINGS.iter().find(|setting| setting.name == name);
                (setting.ok_or_else(|| unknown(path))?.set)(self.draft, &text)?;
                name
            }
        };
        if self.seen.insert(name.clone()) { Ok(()) } else { Err(format!("`{name}` is set twice")) }
    }
}

/// TOML takes a bare `tcp` for a misspelt `true`, and a bare address for a float. No setting is either.
fn syntax(error: toml::de::Error) -> Mistake {
    let guesses = ["invalid boolean", "invalid float", "invalid date", "string values must"];
    let lacks_quotes = guesses.iter().any(|guess| error.message().starts_with(guess));
    let cause = if lacks_quotes { "string values must be quoted" } else { error.message() };
    (error.span().unwrap_or_default().start, cause.into())
}

fn text_of(value: &DeValue) -> Parsed<String> {
    Ok(match value {
        DeValue::String(text) => text.trim().into(),
        DeValue::Integer(number) => {
            let number = i128::from_str_radix(number.as_str(), number.radix());
            number.map_err(|error| error.to_string())?.to_string()
        }
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Array(items) => {
            items.iter().map(|item| text_of(item.get_ref())).collect::<Parsed<Vec<_>>>()?.join(",")
        }
        other => return Err(format!("expected a string or a number, not a {}", other.type_str())),
    })
}

fn unknown(path: &[&str]) -> String {
    let (key, tables) = path.split_last().unwrap_or((&"", &[]));
    let key = key.to_lowercase().replace('_', "-");
    let nearest = SETTINGS.iter().map(|setting| setting.name);
    let wanted = [tables.join("-").to_lowercase(), key.clone()].join("-");
    let distance = |name: &&str| strsim::levenshtein(name, wanted.trim_start_matches('-'));
    let advice = match nearest.clone().find(|&name| name == key) {
        Some(_) => format!("it belongs above [{}], outside any table", tables.join(".")),
        None => match nearest.min_by_key(distance).filter(|name| distance(name) <= 3) {
            Some(name) => format!("is `{name}` meant?"),
            None => "`weftd --help` lists them".into(),
        },
    };
    format!("there is no setting `{}`; {advice}", path.join("."))
}
