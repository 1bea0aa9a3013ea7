//! The benchmarks' command line.

#[path = "../../benches/common/options.rs"]
#[allow(dead_code, reason = "the tests have arguments of their own")]
mod options;

fn selected(arguments: &str) -> Result<String, String> {
    let options = options::Options::parse(arguments.split(' '), ("seconds", "N"));
    let options = options.map_err(|error| error.to_string())?;
    Ok(options
        .select(vec!["soak", "scale", "scale/2"], |id| id)?
        .join(" "))
}

#[test]
fn cargos_own_arguments_are_taken() {
    for (arguments, expected) in [
        ("--bench", "soak scale scale/2"),
        ("batching --bench", ""),
        ("batching --save-baseline soak --bench", ""),
        ("--list --bench", ""),
        ("--list --format terse --ignored", ""),
        ("scale --exact --nocapture", "scale"),
        (
            "--skip scale --test-threads 1 --color never -q --test",
            "soak",
        ),
        ("--seconds 3 scale --bench", "scale scale/2"),
    ] {
        assert_eq!(selected(arguments).as_deref(), Ok(expected), "{arguments}");
    }
    for (arguments, cause) in [
        ("--secnods 3", "--secnods"),
        ("--seconds --bench", "missing"),
    ] {
        assert!(selected(arguments).unwrap_err().contains(cause));
    }
}
