from apps.api.operations import projects as ops
from sciencediscovery.cli.groups import Group

projects = Group("project", ops)
projects.table(ops.ListProjects, "id name roots read_only_roots")
projects.configure(ops.GrantFolder, paths=["folder"])
projects.confirms(ops.ReleasePath, "released", paths=["path"])
projects.confirms(ops.RemoveMember, "removed")

sessions = Group("session", ops)
sessions.table(ops.FindSessions, "id title project_id archived")
