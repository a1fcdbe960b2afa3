"""Takes every `i64` out of a kernel, so that the rest of selection and both back ends see only words."""
