//! `kvern list`, `pull` and `rm`, and the models in Ollama's store.

use crate::call::Folder;
use crate::hub::MockHub;
use crate::models::{chatml, saying};

#[test]
fn a_model_is_pulled_listed_run_and_deleted() {
    let hub = MockHub::serving(&[("m-Q4_K_M.gguf", &saying("four")), ("m-Q8_0.gguf", &saying("eight"))]);
    let folder = Folder::empty();
    assert!(folder.kvern("list").succeeds().err.contains("kvern pull"));
    let mut pull = folder.kvern("pull owner/name owner/name:q8_0");
    pull.0.envs(hub.variables());
    assert!(pull.succeeds().out.starts_with("owner/name:Q4_K_M: "));
    let list = folder.kvern("list").succeeds().out;
    assert!(
        list.contains("| owner/name:Q4_K_M |") && list.contains("iB | 20") && list.lines().count() == 4,
        "{list}"
    );

    folder.kvern("rm owner/name").fails(&["several", "owner/name:Q8_0"]);
    assert_eq!(folder.kvern("rm owner/name:Q4_K_M").succeeds().out, "deleted owner/name:Q4_K_M\n");
    assert_eq!(folder.kvern("run owner/name:Q8_0 -p hi").succeeds().out, "eight\n");
    folder.kvern("rm owner/name").succeeds();
    assert!(!folder.files().iter().any(|file| file.contains("blobs")), "{:?}", folder.files());
    folder.kvern("pull ../M").fails(&["a hub name is"]);
}

#[test]
fn a_model_of_ollamas_runs_with_its_own_settings_and_is_never_written_to() {
    let folder = Folder::empty();
    let messages = r#"[{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]"#;
    let layers =
        [("system", "Be brief."), ("messages", messages), ("params", r#"{"temperature": 0, "stop": ["d"]}"#)];
    let before = folder.add_to_ollama("rye", &saying("abcdef"), &layers).files();
    let printed = folder.kvern("run rye -v -p hi").succeeds();
    let turns = |system| chatml(&[("system", system), ("user", "1"), ("assistant", "2"), ("user", "hi")]);
    assert_eq!((&*printed.out, printed.prompts()), ("abc\n", vec![turns("Be brief.")]));
    let printed = folder.kvern("run rye:latest -v -p hi -sys Sing. -r e").succeeds();
    assert_eq!((&*printed.out, printed.prompts()), ("abcd\n", vec![turns("Sing.")]));

    assert!(folder.kvern("list").succeeds().out.contains("| rye:latest |"));
    folder.kvern("rm rye").fails(&["Ollama's store"]);
    assert_eq!(folder.files(), before);
}
