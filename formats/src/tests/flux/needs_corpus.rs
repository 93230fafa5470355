//! Flux's own test files, from the folder that `BERTH_CORPUS` names.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::fleets::{find, ledger};
use crate::flux::{ResourceList, ResourceState, jobspec, query};
use crate::idset;
use crate::tests::needs_corpus::{corpus, read_json};

fn files(folder: PathBuf, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == extension)));
    assert!(!paths.is_empty());
    paths
}

#[test]
#[ignore = "needs the corpus"]
fn jobspecs_are_valid_or_not_as_recorded() {
    let folder = corpus("flux/validation");
    for name in ["valid", "valid_v1", "invalid", "invalid_v1"] {
        for path in files(folder.join(name), "yaml") {
            let parsed = jobspec::parse(&fs::read(&path).unwrap());
            assert_eq!(parsed.is_ok(), name.starts_with("valid"), "{}: {parsed:?}", path.display());
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn queries_give_their_recorded_json() {
    let file = corpus("flux/vectors/constraint-query.json");
    for row in read_json(file).as_array().unwrap() {
        let usual = row["default_operator"].as_str().unwrap();
        let term = |operator: Option<&str>, value: &str| json!({operator.unwrap_or(usual): [value]});
        assert_eq!(query::parse(row["input"].as_str().unwrap(), &term).as_ref(), Ok(&row["json"]));
    }
}

#[test]
#[ignore = "needs the corpus"]
fn each_r_prints_back_as_it_was_read() {
    let folder = corpus("flux/R");
    for path in files(folder, "json") {
        let mut given = read_json(path.clone())["execution"].take();
        let first_rank = |entry: &Value| idset::parse(entry["rank"].as_str().unwrap()).unwrap().iter().next();
        given["R_lite"].as_array_mut().unwrap().sort_by_key(first_rank);
        let printed = find(&ledger(&fs::read_to_string(&path).unwrap()), "").to_r(None);
        for key in ["R_lite", "nodelist", "properties"] {
            assert_eq!(printed["execution"][key], given[key], "{}", path.display());
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn resource_lists_have_their_recorded_rows() {
    let folder = corpus("flux/resource-list");
    for path in files(folder, "json") {
        let list = ResourceList::parse(&fs::read_to_string(&path).unwrap(), &mut Vec::new()).unwrap();
        let mut ours = String::from("STATE PROPERTIES NNODES NCORES NGPUS");
        for state in [ResourceState::Free, ResourceState::Allocated, ResourceState::Down] {
            for row in list.rows(state) {
                let properties = Vec::from_iter(row.properties.iter().map(|name| name.as_str())).join(",");
                ours += &format!(" {state:?} {properties} {} {} {}", row.nodes.len(), row.cores, row.gpus);
            }
        }
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_lowercase));
        assert_eq!(words(&ours), words(&fs::read_to_string(path.with_extension("txt")).unwrap()));
    }
}
