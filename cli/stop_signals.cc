#include "cli/stop_signals.h"

#include <csignal>

namespace forebay::cli {
namespace {

// Written only before any thread starts.
sigset_t stop_signals;

// Leaves alone what a parent such as nohup has ignored, or a profiler handles. A signal that is
// blocked would arrive even so.
bool HasDefaultAction(int signal) {
  struct sigaction action = {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

void AddStopSignal(int signal) {
  sigaddset(&stop_signals, signal);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
}

void IgnoreSignal(int signal) {
  if (HasDefaultAction(signal)) std::signal(signal, SIG_IGN);
}

}  // namespace

void BlockStopSignals() {
  sigemptyset(&stop_signals);
  AddStopSignal(SIGINT);
  AddStopSignal(SIGTERM);
  if (HasDefaultAction(SIGHUP)) AddStopSignal(SIGHUP);
  // SIGPIPE comes of a log reader that goes away.
  for (const int signal : {SIGUSR1, SIGUSR2, SIGPIPE}) IgnoreSignal(signal);
}

void BlockDaemonSignals() {
  BlockStopSignals();
  for (const int signal : {SIGQUIT, SIGXCPU, SIGPWR}) {
    if (HasDefaultAction(signal)) AddStopSignal(signal);
  }
  // A limit on the size of files must only fail a checkpoint. SIGTTOU would freeze a private daemon
  // that logs to a terminal under `stty tostop`.
  for (const int signal : {SIGXFSZ, SIGTTOU, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGSTKFLT})
    IgnoreSignal(signal);
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) IgnoreSignal(signal);
}

void AwaitStopSignal() {
  int signal = 0;
  sigwait(&stop_signals, &signal);
}

StopWatcher::StopWatcher(std::function<void()> on_stop)
    : thread_([this, on_stop = std::move(on_stop)] {
        AwaitStopSignal();
        if (!cancelled_) on_stop();
      }) {}

StopWatcher::~StopWatcher() {
  cancelled_ = true;
  pthread_kill(thread_.native_handle(), SIGINT);
  thread_.join();
}

}  // namespace forebay::cli
