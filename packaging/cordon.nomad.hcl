# Dispatches runs across the hosts of a Nomad cluster. docs/hosting.md has the steps.
variable "memory" {
  description = "MiB for each run"
  default     = 4096
}

variable "cpu" {
  description = "MHz for each run"
  default     = 2000
}

variable "flags" {
  description = "For cordon run"
  default     = ["--llm", "anthropic", "--budget", "5"]
}

job "cordon" {
  type = "batch"

  # The payload is a shell script, which runs inside.
  parameterized {
    payload = "required"
  }

  group "run" {
    # A host that is cut off ends its runs, so that none is ever live twice.
    disconnect {
      stop_on_client_after = "10s"
    }

    # Only a run whose host was lost is started again. One that failed may have spent its budget.
    restart {
      attempts = 0
      mode     = "fail"
    }

    reschedule {
      attempts  = 0
      unlimited = false
    }

    task "agent" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "10s"

      dispatch_payload {
        file = "task.sh"
      }

      template {
        destination = "secrets/env"
        env         = true
        change_mode = "noop"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/cordon" }}{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
          TASK_CPUS={{ env "NOMAD_CPU_LIMIT" | parseFloat | divide (env "attr.cpu.frequency" | parseFloat) | maximum 0.1 | printf "%.2f" }}
        EOT
      }

      # The sandbox is the launcher's child and not the task's, so the task's limits are handed on.
      config {
        command = "cordon"
        args = concat(
          ["run", "--name", "${NOMAD_SHORT_ALLOC_ID}", "--memory", "${NOMAD_MEMORY_LIMIT}MiB", "--cpus", "${TASK_CPUS}"],
          ["--report", "${NOMAD_ALLOC_DIR}/report.json", "--mount", "${NOMAD_TASK_DIR}/task.sh:/task.sh"],
          var.flags,
          ["--", "bash", "/task.sh"],
        )
      }

      resources {
        memory = var.memory
        cpu    = var.cpu
      }
    }
  }
}
