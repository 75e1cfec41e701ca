# Add this to the settings of each Nomad client that runs rounds. worker.toml says what else
# such a host needs.
client {
  enabled = true

  options {
    # Nomad's own list also keeps the AWS_ variables from a job, and the worker needs them for its store.
    "env.denylist" = "NOMAD_TOKEN,NOMAD_LICENSE,CONSUL_TOKEN,CONSUL_HTTP_TOKEN,CONSUL_HTTP_TOKEN_FILE,VAULT_TOKEN"
  }
}

# The worker needs the host's own paths, Docker and GPU driver.
plugin "raw_exec" {
  config {
    enabled = true
  }
}

plugin "nomad-device-nvidia" {
  config {
    enabled = true
  }
}
