"""Running a trained model: scoring and sampling."""
