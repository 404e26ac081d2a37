#pragma once

#include <map>
#include <string>
#include <vector>

#include "client/table.h"
#include "tests/support/testing.h"

// Judges a fault test by what its trainers were told and what its tables hold. Each function adds
// test failures, and counts what it saw.
namespace forebay::faults {

// What one trainer process printed: see trainer.cc.
using Lines = std::vector<Ints>;
using Tally = std::map<std::string, int64_t>;

// `writers` are all the processes that wrote to the table, which has evicted nothing.
void AuditWrites(const std::vector<Lines>& writers, const Table& table, int64_t crashes,
                 Tally& tally);
void AuditWorkerFrames(const Table& table, int64_t crashes, Tally& tally);
void AuditQueue(const std::vector<Lines>& writers, const std::vector<Lines>& takers,
                int64_t crashes, Tally& tally);
void AuditRounds(const std::vector<Lines>& readers, int64_t crashes, Tally& tally);

}  // namespace forebay::faults
