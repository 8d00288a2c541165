//! Keeping a misplaced database URL out of error messages, which quote the arguments at fault.

/// `message` without any argument of this process that may hold a password.
pub fn redact(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let value = match argument.split_once('=') {
            Some((option, value)) if option.starts_with("--") => value,
            _ => &argument,
        };
        if value.contains("password=") || (value.contains("://") && value.contains('@')) {
            let quoted = format!("{value:?}");
            for spelling in [value, &quoted[1..quoted.len() - 1]] {
                message = message.replace(spelling, "<a URL that may hold a password>");
            }
        }
    }
    message
}
