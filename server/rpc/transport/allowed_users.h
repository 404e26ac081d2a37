#pragma once

#include <sys/types.h>

#include <set>

#include "core/util/status.h"
#include "forebay/v1/options.pb.h"

namespace forebay::server {

// The users of this machine who may use a daemon that has no token or client certificates to know
// its callers by: its own user, root, and those of allowed_users and allowed_groups. Thread-safe.
class AllowedUsers {
 public:
  // Fails on a name that the system does not know.
  static StatusOr<AllowedUsers> Load(const v1::ServerOptions& options);

  // kPermissionDenied, with the reason, unless an allowed user holds the other end of an accepted
  // socket. Groups are looked up at each call, so a new member needs no restart.
  Status Admit(int socket) const;

 private:
  AllowedUsers() = default;
  bool IsInGroups(uid_t user) const;

  bool everyone_ = false;
  std::set<uid_t> users_;
  std::set<gid_t> groups_;
};

}  // namespace forebay::server
