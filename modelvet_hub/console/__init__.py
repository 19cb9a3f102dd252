"""The operator's web console, which `modelvet-hub serve --console-port` starts.

| Job | Module |
|---|---|
| Listening, the routes, and the forms that edit the policy | `server` |
| Who may see a page or send a form | `access` |
| Refusals that wait for a decision | `reviews` |
| What each page shows, and rendering it | `pages`, `chart`, `templates/` |

The pages read the usage database and the policy in force. They hold no script.
"""
