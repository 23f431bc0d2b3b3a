// Each command parses its own options, and returns the exit status.
#pragma once

#include "cli/options/arguments.h"

namespace cordon::cli {

// run.cpp
int RunCommand(Arguments& arguments);
int AgentCommand(Arguments& arguments);
int ResumeCommand(Arguments& arguments);

// fork.cpp
int PauseCommand(Arguments& arguments);
int ForkCommand(Arguments& arguments);

// project.cpp
int InitCommand(Arguments& arguments);
int TrustCommand(Arguments& arguments);

// exec.cpp
int ExecCommand(Arguments& arguments);
int CopyCommand(Arguments& arguments);

// control.cpp
int KillCommand(Arguments& arguments);
int WaitCommand(Arguments& arguments);
int LogsCommand(Arguments& arguments);
int GrantCommand(Arguments& arguments);
int RevokeCommand(Arguments& arguments);

// views.cpp
int PsCommand(Arguments& arguments);
int InspectCommand(Arguments& arguments);
int TopCommand(Arguments& arguments);

// diff.cpp
int DiffCommand(Arguments& arguments);
int ApplyCommand(Arguments& arguments);
int UndoCommand(Arguments& arguments);
// remove.cpp
int RemoveCommand(Arguments& arguments);
int PruneCommand(Arguments& arguments);

// serve.cpp
int ServeCommand(Arguments& arguments);
int KeyCommand(Arguments& arguments);
int McpCommand(Arguments& arguments);

// host.cpp
int UpCommand(Arguments& arguments);
int DownCommand(Arguments& arguments);
int MetricsCommand(Arguments& arguments);

int AttachCommand(Arguments& arguments);
int SshConfigCommand(Arguments& arguments);
int AuditCommand(Arguments& arguments);
int TelemetryCommand(Arguments& arguments);
int PolicyCommand(Arguments& arguments);
int SnapshotCommand(Arguments& arguments);
int ImageCommand(Arguments& arguments);
int DoctorCommand(Arguments& arguments);
int VerifyCommand(Arguments& arguments);

}  // namespace cordon::cli
