// Has a process that is waiting in a system call make another, under its own uid and filters.
#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

static void Step(int pid, enum __ptrace_request how) {
  ptrace(how, pid, NULL, NULL);
  waitpid(pid, NULL, __WALL);
}

// `data` is put on the process's stack, and the argument at `pointer`, if not negative, points to it.
long Inject(int pid, long number, long arguments[6], int pointer, const char* data, int size) {
  if (ptrace(PTRACE_SEIZE, pid, NULL, NULL) < 0) return -ESRCH;
  struct user_regs_struct saved;
  Step(pid, PTRACE_INTERRUPT);
  // Until it is at the entry of a call, which it is then made to repeat afterwards.
  do {
    Step(pid, PTRACE_SYSCALL);
    if (ptrace(PTRACE_GETREGS, pid, NULL, &saved) < 0) return -ESRCH;
  } while ((long)saved.rax != -ENOSYS);

  const unsigned long long place = (saved.rsp - 4096) & ~7ULL;
  for (int at = 0; at < size; at += 8) {
    long word = 0;
    memcpy(&word, data + at, size - at < 8 ? size - at : 8);
    ptrace(PTRACE_POKEDATA, pid, place + at, word);
  }
  if (pointer >= 0) arguments[pointer] = (long)place;
  struct user_regs_struct call = saved;
  call.orig_rax = number;
  call.rdi = arguments[0];
  call.rsi = arguments[1];
  call.rdx = arguments[2];
  call.r10 = arguments[3];
  call.r8 = arguments[4];
  call.r9 = arguments[5];
  ptrace(PTRACE_SETREGS, pid, NULL, &call);
  Step(pid, PTRACE_SYSCALL);
  ptrace(PTRACE_GETREGS, pid, NULL, &call);

  saved.rax = saved.orig_rax;
  saved.rip -= 2;
  ptrace(PTRACE_SETREGS, pid, NULL, &saved);
  ptrace(PTRACE_DETACH, pid, NULL, NULL);
  return (long)call.rax;
}
