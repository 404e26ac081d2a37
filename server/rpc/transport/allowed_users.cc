#include "server/rpc/transport/allowed_users.h"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/util/text.h"
#include "server/rpc/transport/peer_user.h"

namespace forebay::server {
namespace {

// For the texts of one entry of the user database. A group's has the names of all its members.
constexpr size_t kEntryBytes = 1 << 20;

// `find` is getpwnam_r or getgrnam_r. A number needs no entry, as is usual in containers.
template <typename Entry, typename Id, typename Find>
StatusOr<Id> IdNamed(const char* option, const std::string& name, Find find, Id Entry::*id) {
  Id number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error == std::errc() && end == name.data() + name.size()) return number;
  Entry entry = {};
  Entry* found = nullptr;
  std::vector<char> texts(kEntryBytes);
  if (name.find('\0') == std::string::npos)
    find(name.c_str(), &entry, texts.data(), texts.size(), &found);
  if (found != nullptr) return entry.*id;
  return Invalid("{} has {}, which this machine does not know; give a name or a number", option,
                 Quote(name));
}

}  // namespace

StatusOr<AllowedUsers> AllowedUsers::Load(const v1::ServerOptions& options) {
  AllowedUsers allowed;
  allowed.users_ = {0, geteuid()};
  for (const std::string& name : options.allowed_users()) {
    if (name == "*") {
      allowed.everyone_ = true;
      continue;
    }
    FOREBAY_ASSIGN(const uid_t user, IdNamed("allowed_users", name, getpwnam_r, &passwd::pw_uid));
    allowed.users_.insert(user);
  }
  for (const std::string& name : options.allowed_groups()) {
    FOREBAY_ASSIGN(const gid_t id, IdNamed("allowed_groups", name, getgrnam_r, &group::gr_gid));
    allowed.groups_.insert(id);
  }
  return allowed;
}

Status AllowedUsers::Admit(int socket) const {
  if (everyone_) return OkStatus();
  const StatusOr<uid_t> user = PeerUserOf(socket);
  if (!user.ok()) {
    return Error(StatusCode::kPermissionDenied, "its user is unknown, since {}",
                 MessageOf(user.status()));
  }
  if (users_.contains(*user) || IsInGroups(*user)) return OkStatus();
  return Error(StatusCode::kPermissionDenied, "user {} is not in allowed_users or allowed_groups",
               *user);
}

bool AllowedUsers::IsInGroups(uid_t user) const {
  if (groups_.empty()) return false;
  passwd entry = {};
  passwd* found = nullptr;
  std::vector<char> texts(kEntryBytes);
  getpwuid_r(user, &entry, texts.data(), texts.size(), &found);
  if (found == nullptr) return false;
  // The kernel's limit.
  std::vector<gid_t> ids(65536);
  int count = static_cast<int>(ids.size());
  if (getgrouplist(entry.pw_name, entry.pw_gid, ids.data(), &count) < 0) return false;
  return std::any_of(ids.begin(), ids.begin() + count,
                     [this](gid_t id) { return groups_.contains(id); });
}

}  // namespace forebay::server
