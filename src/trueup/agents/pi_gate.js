// Loaded into Pi, which has no permission gate of its own. Every decision is made by trueup,
// which answers these questions over RPC: with "yes", or with the reason why not.
import { readFileSync } from "node:fs";

export default async function (pi) {
  const { hidden, mcp } = JSON.parse(readFileSync(process.env.TRUEUP_PI_SETTINGS, "utf8"));
  delete process.env.TRUEUP_PI_SETTINGS;

  // Pi reads its keys by name, and builds a child's environment by listing the variables.
  process.env = new Proxy(process.env, {
    ownKeys: (env) => Reflect.ownKeys(env).filter((name) => !hidden.includes(name)),
    set: (env, name, value) => Reflect.set(env, name, value),
  });

  const servers = Object.entries(mcp).map(([name, config]) => ({
    name,
    config: { ...config, exposure: "direct" },
    source: "trueup",
    scope: "extension",
  }));
  if (servers.length) {
    // The built-in MCP extension would also start the servers of the user's own mcp.json.
    const { createMcpExtension } = await import("@earendil-works/pi-coding-agent");
    const loadConfig = () => ({ servers, errors: [], autoEnableCodemode: false });
    await createMcpExtension({ loadConfig, startupWaitMs: 60000 })(pi);
  }

  const ask = async (ctx, question) =>
    (await ctx.ui.input("trueup", JSON.stringify(question))) ?? "The step has ended.";

  pi.on("tool_call", async (event, ctx) => {
    const answer = await ask(ctx, { tool: event.toolName, input: event.input });
    return answer === "yes" ? undefined : { block: true, reason: answer };
  });

  pi.on("turn_start", async (_event, ctx) => {
    if ((await ask(ctx, { offered: pi.getActiveTools() })) !== "yes") ctx.abort();
  });
}
