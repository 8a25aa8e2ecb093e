package conformance

import (
	"github.com/metastore/metastore/conformance/internal/durability"
	"github.com/metastore/metastore/conformance/internal/faults"
	"github.com/metastore/metastore/conformance/internal/harness"
	"github.com/metastore/metastore/conformance/internal/leases"
	"github.com/metastore/metastore/conformance/internal/model"
	"github.com/metastore/metastore/conformance/internal/paging"
	"github.com/metastore/metastore/conformance/internal/queues"
	"github.com/metastore/metastore/conformance/internal/races"
	"github.com/metastore/metastore/conformance/internal/records"
	"github.com/metastore/metastore/conformance/internal/segments"
)

// subjects are nearly in the order in which they start. The quick ones come first, so that a plain fault shows at once.
// The longest cases, in Paging, Faults and Races, come before the shorter ones of Queues, which run beside them.
var subjects = []harness.Subject{
	{Name: "CAS", Cases: leases.CASCases},
	{Name: "Expiry", Cases: leases.ExpiryCases},
	{Name: "Epochs", Cases: leases.EpochCases},
	{Name: "Fencing", Cases: leases.FencingCases},
	{Name: "Cascades", Cases: records.CascadeCases},
	{Name: "Topics", Cases: records.TopicCases},
	{Name: "Segments", Cases: segments.SegmentCases},
	{Name: "SegmentRuns", Cases: segments.SegmentRunCases},
	{Name: "Log", Cases: segments.LogCases},
	{Name: "Bounds", Cases: segments.BoundsCases},
	{Name: "Offsets", Cases: records.OffsetCases},
	{Name: "Agents", Cases: records.AgentCases},
	{Name: "UpdateTopic", Cases: records.UpdateCases},
	{Name: "Batch", Cases: leases.BatchCases},
	{Name: "BulkRelease", Cases: leases.BulkReleaseCases},
	{Name: "DeleteOffsets", Cases: records.DeleteOffsetsCases},
	{Name: "FindAgents", Cases: records.FindAgentsCases},
	{Name: "Sessions", Cases: leases.SessionCases},
	{Name: "Notifications", Cases: records.NotificationCases},
	{Name: "Placement", Cases: records.PlacementCases},
	{Name: "Concurrency", Cases: leases.ConcurrencyCases},
	{Name: "Reopening", Cases: durability.ReopeningCases, Unopened: true},
	{Name: "Limits", Cases: records.LimitCases, Demand: harness.Crowded},
	{Name: "Model", Cases: model.ModelCases},
	{Name: "Linearizability", Cases: model.LinearizabilityCases},
	{Name: "Paging", Cases: paging.PagingCases, Demand: harness.Crowded},
	{Name: "Faults", Cases: faults.FaultCases, Demand: harness.Crowded},
	{Name: "StaleReads", Cases: faults.StaleReadCases, Demand: harness.Crowded},
	{Name: "Races", Cases: races.RaceCases, Unopened: true},
	{Name: "LostReplies", Cases: races.LostReplyCases, Unopened: true},
	{Name: "Queues", Cases: queues.Cases, Demand: harness.Busy},
	{Name: "Durability", Cases: durability.DurabilityCases},
	{Name: "Leaks", Cases: faults.LeakCases, Demand: harness.Alone},
	{Name: "Restore", Cases: durability.RestoreCases, Demand: harness.Alone},
	{Name: "TimeZone", Cases: durability.ZoneCases, Unopened: true, Demand: harness.Alone},
}
