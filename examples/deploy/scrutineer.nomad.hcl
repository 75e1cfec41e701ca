# Keeps the node running on the one host that has its ledger and its GPUs. First make its user and
# its node file there, as docs/validator.md says under "Run it as a service". That host's Nomad
# client must allow `raw_exec`. Then:
#
#   nomad job run -var host=NAME scrutineer.nomad.hcl
#
# Set `wallet.password_file` for an encrypted hotkey, and give any other secret to the job.
# This job runs only the node. To run its rounds on other hosts, see worker.toml.
variable "host" {
  type        = string
  description = "The Nomad client's name"
}

job "scrutineer" {
  constraint {
    attribute = "${node.unique.name}"
    value     = var.host
  }

  group "validator" {
    # Two nodes with one hotkey would fork its evidence.
    disconnect {
      lost_after = "720h"
      replace    = false
    }

    restart {
      delay = "10s"
      mode  = "delay"
    }

    task "node" {
      # It needs the host's own paths, Docker and GPU driver.
      driver       = "raw_exec"
      user         = "scrutineer"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      config {
        command = "/usr/local/bin/scrutineer"
        args    = ["run", "--config", "/etc/scrutineer/node.toml"]
      }

      # Engines are Docker's, and are not counted here.
      resources {
        cpu    = 4000
        memory = 16384
      }
    }
  }
}
