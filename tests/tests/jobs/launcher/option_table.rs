//! Every option in the table of other launchers' options, in `docs/launcher.md`, is taken as the table says.

use std::fs;

use rmpi_tests::{repository, run};

use super::rmpirun;

/// The files that the table's examples name.
const FILES: [(&str, &str); 5] = [
    ("hosts", "localhost:2\nb:2\n"),
    ("ranks", "rank 0=localhost slot=0\nrank 1=localhost slot=0\n"),
    ("programs", "true\n"),
    ("params", "-x A=1\n"),
    ("data", ""),
];

#[test]
fn each_option_works_or_is_ignored_or_refused_as_its_row_says() {
    let folder = tempfile::tempdir().unwrap();
    FILES.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let page = fs::read_to_string(repository("docs/launcher.md")).unwrap();
    let section =
        page.split("\n## ").find(|section| section.starts_with("Other launchers' options")).unwrap();
    let (mut tried, mut wrong) = (0, vec![]);
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let [_, options, _, effect, _] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let mut value = "";
        // An option without a value has that of the last one in its group, and a semicolon ends a group.
        let groups = options.split("`;").flat_map(|group| {
            let spans = Vec::from_iter(group.split('`').skip(1).step_by(2));
            value = spans.last().unwrap().split_once(' ').map_or("", |(_, value)| value);
            Vec::from_iter(
                spans
                    .into_iter()
                    .map(|span| if span.contains(' ') { span.into() } else { format!("{span} {value}") }),
            )
        });
        for option in groups {
            let program = if option.ends_with("programs") { "" } else { "true" };
            let line = format!("--dry-run -H localhost:2,b:2 -n 2 {option} {program}");
            let outcome = run(rmpirun(&line).current_dir(&folder));
            let (code, phrase) = match effect.trim().split([' ', '.', ':']).next() {
                Some("Ignored") => (0, "ignoring"),
                Some("Refused") => (2, "rmpi has nothing like"),
                _ => (0, ""),
            };
            // A value that was taken for the program would be in the placement.
            let is_whole = outcome.stdout.lines().filter(|line| line.starts_with("rank 0 on ")).all(|line| {
                !line.ends_with(" true") || line.ends_with(": true") || option.contains("agent env")
            });
            let is_right = outcome.status.code() == Some(code) && outcome.stderr.contains(phrase);
            if !is_right || !is_whole || phrase.is_empty() != outcome.stderr.is_empty() {
                wrong.push(outcome.to_string());
            }
            tried += 1;
        }
    }
    assert!(wrong.is_empty() && tried > 200, "of {tried}:\n{}", wrong.join("\n"));
}
