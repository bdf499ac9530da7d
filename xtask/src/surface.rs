//! The public surface of the crate `kvern`, read from its documentation, which shows what re-exports and macros add.

use std::fs;
use std::path::Path;

use clap::Args;

use crate::Result;
use crate::toolchain::{ARM_MACOS, builds, cargo};
use crate::workspace::{root, run};

const SNAPSHOT: &str = "api/rust/surface.txt";
/// What opens and closes an item's declaration, an impl's heading and a method's signature.
const CODE: [[&str; 2]; 3] = [
    ["<pre class=\"rust item-decl\">", "</pre>"],
    ["<h3 class=\"code-header\">", "</h3>"],
    ["<h4 class=\"code-header\">", "</h4>"],
];

/// Check that the crate `kvern` has the public items that api/rust/surface.txt lists
///
/// With KVERN_UPDATE_SNAPSHOTS set, write them there. Needs what `cross` does.
#[derive(Args)]
pub struct Surface {}

impl Surface {
    pub fn run(&self) -> Result {
        run(cargo("doc", ARM_MACOS)?
            .args(["--package", "kvern", "--no-deps"])
            .env("RUSTDOCFLAGS", "-Dwarnings"))?;
        let found = items(&builds()?.join(ARM_MACOS).join("doc/kvern"))?;
        let path = root().join(SNAPSHOT);
        if std::env::var_os("KVERN_UPDATE_SNAPSHOTS").is_some() {
            fs::write(&path, found.join("\n") + "\n")?;
        }
        let snapshot = fs::read_to_string(path)?;
        let changes = changes(&Vec::from_iter(snapshot.lines().map(String::from)), &found);
        if changes.is_empty() {
            return Ok(());
        }
        Err(format!(
            "{SNAPSHOT} differs. If that is meant, set KVERN_UPDATE_SNAPSHOTS=1.\n{}",
            changes.join("\n")
        )
        .into())
    }
}

fn changes(old: &[String], new: &[String]) -> Vec<String> {
    let only = |sign, these: &[String], those: &[String]| -> Vec<_> {
        these.iter().filter(|line| !those.contains(line)).map(|line| format!("{sign} {line}")).collect()
    };
    [only('-', old, new), only('+', new, old)].concat()
}

/// A line for each piece of code on each page that the index of all items links to.
fn items(folder: &Path) -> Result<Vec<String>> {
    let index = fs::read_to_string(folder.join("all.html"))?;
    let mut lines = Vec::new();
    for list in between(&index, ["<ul class=\"all-items\">", "</ul>"]) {
        for link in between(list, ["<a href=\"", "</a>"]) {
            let (page, name) = link.split_once("\">").ok_or("rustdoc's index has a new form")?;
            lines.extend(code(&fs::read_to_string(folder.join(page))?).map(|code| format!("{name}: {code}")));
        }
    }
    lines.sort();
    lines.dedup();
    Ok(lines)
}

fn code(page: &str) -> impl Iterator<Item = String> {
    // The other sections hold what the standard library lends, and variants that the declaration has too.
    let is_foreign =
        |section: &&str| ["blanket", "deref", "variants", "aliased"].iter().any(|id| section.starts_with(id));
    let sections = page.split("<h2 id=\"").filter(move |section| !is_foreign(section));
    // Of the traits that the compiler implements, only these two are promised.
    let is_promised =
        |code: &String| !["Freeze", "Unpin", "UnwindSafe"].iter().any(|name| code.contains(name));
    // A trait's own methods follow from its name.
    let is_own = |code: &String| !code.starts_with("fn ");
    let html = sections.flat_map(|section| CODE.into_iter().flat_map(|marks| between(section, marks)));
    html.map(plain).filter(is_promised).filter(is_own)
}

fn between<'a>(text: &'a str, [open, close]: [&'a str; 2]) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

/// HTML as one line of text.
fn plain(html: &str) -> String {
    let spaced = html.replace("<div", " <div").replace("</div>", " ");
    let text: String =
        spaced.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    let text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&#39;", "'").replace("&amp;", "&");
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace("( ", "(").replace(", )", ")")
}

#[test]
fn a_changed_signature_is_reported() {
    let page = |result| {
        let html = format!(
            "<h4 class=\"code-header\">pub fn <a href=\"#f\">f</a>(\n  &amp;self,\n) -&gt; {result}</h4>\
             <h2 id=\"blanket-implementations\"><h3 class=\"code-header\">impl Any for T</h3>"
        );
        code(&html).collect::<Vec<_>>()
    };
    assert_eq!(changes(&page("u8"), &page("u8")), [""; 0]);
    assert_eq!(changes(&page("u8"), &page("u16")), ["- pub fn f(&self) -> u8", "+ pub fn f(&self) -> u16"]);
}
