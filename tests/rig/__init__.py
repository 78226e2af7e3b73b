"""What the system tests and the benchmark share: the build, real servers, engines and images."""
